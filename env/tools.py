"""Tools turn a call into frames. A new one needs only an entry in `TOOLS`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from .config import EnvConfig
from .observation import Frame
from .protocol import Invalid
from .state import State


class Tool(Protocol):
    @property
    def tag(self) -> str:
        """The tag that encloses a call."""
        ...

    def usage(self) -> str:
        """What the instructions show between the tags."""
        ...

    def status(self, state: State) -> str:
        """What a prompt must say for the policy to make a valid call now."""
        ...

    def grammar(self, state: State) -> str:
        """A Lark expression for the arguments that are valid now."""
        ...

    def run(self, argument: str, state: State) -> list[Frame] | Invalid: ...


@dataclass(frozen=True)
class Select:
    """ReViSe's action: frames by their indices."""

    config: EnvConfig
    tag: str = "select"

    def usage(self) -> str:
        return "indices of new frames, separated by commas"

    def status(self, state: State) -> str:
        return f"Seen: {', '.join(map(str, state.seen_indices))}. You may select up to {self._limit(state)}.\n"

    def grammar(self, state: State) -> str:
        index = f"/{_unseen_pattern(len(state.timeline), state.seen_indices)}/"
        return f'" "? {index} ("," " "? {index}){{0,{self._limit(state) - 1}}}' if self._limit(state) > 1 else index

    def run(self, argument: str, state: State) -> list[Frame] | Invalid:
        if not re.fullmatch(r"-?[0-9]{1,18}(\s*,\s*-?[0-9]{1,18})*", argument):
            return Invalid("malformed", "Select whole numbers, separated by commas.")
        indices = sorted({int(index) for index in argument.split(",")})
        if len(indices) > self._limit(state):
            return Invalid("too_many", f"Select at most {self._limit(state)} frames.")
        if outside := [index for index in indices if not 0 <= index < len(state.timeline)]:
            return Invalid("out_of_range", f"There is no frame {outside[0]}.")
        if repeated := [index for index in indices if state.timeline.frame(index) in state.seen]:
            return Invalid("already_seen", f"You have seen frame {repeated[0]} already.")
        return [state.timeline.frame(index) for index in indices]

    def _limit(self, state: State) -> int:
        return min(self.config.frames_per_turn, state.affordable)


def _unseen_pattern(count: int, seen: list[int]) -> str:
    """A regular expression for the numbers below `count` that are not in `seen`, by aligned blocks of 10^k."""
    blocks = []
    for before, stop in zip([-1, *seen], [*seen, count]):
        start = before + 1
        while start < stop:
            free = 0
            while start and start % 10 ** (free + 1) == 0 and start + 10 ** (free + 1) <= stop:
                free += 1
            blocks.append(str(start // 10**free) + "[0-9]" * free)
            start += 10**free
    return "|".join(blocks)


TOOLS: dict[str, Callable[[EnvConfig], Tool]] = {"select": Select}
