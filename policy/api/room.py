"""How many tokens a reply is allowed. Hidden reasoning counts towards the limit, and each server has a ceiling."""

import re

from .server import RequestError

_STEP = 4
"""After a reply is cut short, the next attempt gets this many times the room."""
_REASONING_FACTORS = (_STEP, _STEP**2, _STEP**3)
_LEAST_GAIN = 1.125
"""Less additional room than this is not worth another reply."""
_LIMIT_PARAMETER = re.compile(r"max_(?:completion_|output_)?tokens")


class Room:
    """The search for the room that one reply needs."""

    def __init__(self, max_new_tokens: int, factor: float) -> None:
        """The search starts at `factor` times `max_new_tokens`, which is what earlier replies needed."""
        self._least = max_new_tokens
        self.tokens = round(max_new_tokens * factor)
        self.holds_reasoning = False
        """Whether it has grown to hold hidden reasoning, for which later replies will need as much."""
        self._too_small = 0
        self._refused: set[int] = set()

    @property
    def factor(self) -> float:
        return self.tokens / self._least

    @property
    def was_too_small(self) -> bool:
        return self._too_small > 0

    def after_cut(self, *, reasoned: bool) -> bool:
        """Grow after a reply was cut short, and return whether there is more room to try."""
        self._too_small = self.tokens
        self.holds_reasoning = reasoned
        # A reply that only rambles gets more room once.
        most = self._least * (_REASONING_FACTORS[-1] if reasoned else _STEP)
        return self._try(min(self.tokens * _STEP, most))

    def after_refusal(self, error: RequestError) -> bool:
        """Change after a request was refused, and return whether there is another size to try."""
        self._refused.add(self.tokens)
        if self.was_too_small:
            return self._try(self.tokens)
        # The room that earlier replies needed may not fit beside this prompt. And OpenAI refuses a request, naming
        # the limit, when the reasoning has used it up.
        factors = (1, *_REASONING_FACTORS) if _LIMIT_PARAMETER.search(error.cause) else (1,)
        untried = [self._least * factor for factor in factors if self._least * factor not in self._refused]
        if not untried:
            return False
        self.tokens = untried[0]
        self.holds_reasoning = True
        return True

    def _try(self, tokens: int) -> bool:
        """Go to this size or, if the server's ceiling is below it, halfway to the smallest size that was refused."""
        ceilings = [refused for refused in self._refused if self._too_small < refused <= tokens]
        self.tokens = (self._too_small + min(ceilings)) // 2 if ceilings else tokens
        return self.tokens >= self._too_small * _LEAST_GAIN
