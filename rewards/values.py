"""What a user's reward or advantage may be: a number, or a number for each turn."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import TypeGuard

import numpy as np

from ..policy import Trajectory


def is_finite_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)


def is_one_for_each_turn(values: object, trajectory: Trajectory) -> TypeGuard[Sequence[float]]:
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if not isinstance(values, list | tuple):
        return False
    return len(values) == len(trajectory.turns) and all(map(is_finite_number, values))
