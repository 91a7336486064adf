"""The error that bad input raises, and the range check that every config uses."""

import math


class InputError(ValueError):
    """The user's file or setting is wrong. The message names it and the remedy; commands print it with no traceback."""


def require_at_least(config: object, minimum: float, *names: str, strictly: bool = False) -> None:
    """Raise unless each named setting is unset, or finite and at least (or above) `minimum`."""
    for name in names:
        value = getattr(config, name)
        if value is not None and not (math.isfinite(value) and (value > minimum if strictly else value >= minimum)):
            raise InputError(f"{name} must be {'above' if strictly else 'at least'} {minimum}, got {value}")
