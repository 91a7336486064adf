"""ReViSe's `select`."""

import re
from dataclasses import dataclass

from ..config import EnvConfig
from ..observation import Look
from ..patterns import numbers_pattern
from ..protocol import Invalid
from ..state import State


@dataclass(frozen=True)
class Select:
    """ReViSe's action: frames by their indices."""

    config: EnvConfig
    tag: str = "select"

    def usage(self) -> str:
        return self.config.template.text("select_form")

    def description(self) -> str:
        return ""

    def function(self) -> None:
        return None

    def limit(self, state: State) -> int:
        return min(self.config.frames_per_turn, state.affordable, len(state.timeline) - len(state.seen_indices))

    def status(self, state: State) -> str:
        indices = ", ".join(map(str, state.seen_indices))
        return self.config.template.text("select_status", indices=indices, count=self.limit(state))

    def grammar(self, state: State) -> str:
        index = f"/{numbers_pattern(len(state.timeline), state.seen_indices)}/"
        further = self.limit(state) - 1
        if further <= 0:
            return index
        return f'" "? {index} ("," " "? {index}){{0,{further}}}'

    def run(self, argument: str, state: State) -> list[Look] | Invalid:
        if not re.fullmatch(r"-?[0-9]{1,18}(\s*,\s*-?[0-9]{1,18})*", argument):
            return Invalid("malformed", "Select whole numbers, separated by commas.")
        indices = sorted({int(index) for index in re.findall("-?[0-9]+", argument)})
        if len(indices) > self.limit(state):
            return Invalid("too_many", f"Select at most {self.limit(state)} frames.")
        for index in indices:
            if not 0 <= index < len(state.timeline):
                return Invalid("out_of_range", f"There is no frame {index}.")
        for index in indices:
            if state.timeline.frame(index) in state.seen:
                return Invalid("already_seen", f"You have seen frame {index} already.")
        return [Look(tuple(map(state.timeline.frame, indices)))]
