"""Memories decide what passes from one turn to the next. A new one needs only an entry in `MEMORIES`."""

import re
from typing import Protocol

from .protocol import Call, Invalid
from .state import State

SUBJECT_ROW = "id | description | intervals in seconds"


class Memory(Protocol):
    form: str
    """What the instructions show between the thought and the call."""
    explanation: str
    heading: str
    """What a prompt puts before the memory."""

    def grammar(self, max_tokens: int) -> str:
        """Lark rules that define `memory`, the text that `form` describes."""
        ...

    def after(self, call: Call, state: State) -> str | Invalid:
        """The memory for the next turn."""
        ...


class Notes:
    """A summary in any form, which the policy rewrites whenever it looks further."""

    form = "<summarize>your summary</summarize>"
    explanation = "You will remember nothing but your last summary, so put into it all that matters.\n"
    heading = "Your summary: "

    def grammar(self, max_tokens: int) -> str:
        return f'memory: "<summarize>" notes "</summarize>"\nnotes[max_tokens={max_tokens}]: /[^<\\s][^<]*/'

    def after(self, call: Call, state: State) -> str | Invalid:
        return call.summary or Invalid("no_summary", "Before you look further, summarize.")


class Summary(Notes):
    """ReViSe's summary-as-state: notes in five fields."""

    form = (
        "<summarize>P: frames seen so far O: what they show H: your hypothesis U: what is uncertain "
        "R: why you want the next frames</summarize>"
    )
    _FIELDS = re.compile(r"P:(?>.*?\bO:)(?>.*?\bH:)(?>.*?\bU:)(?>.*?\bR:)", re.DOTALL)

    def grammar(self, max_tokens: int) -> str:
        # A field runs to the next one's name. If it runs long, `named` drops out a token early and the name is forced.
        limit = max(2, max_tokens // 5)
        rules = [
            'memory: "<summarize>" /\\s?P:/ to_o to_h to_u to_r last "</summarize>"',
            f"last[max_tokens={limit}]: /[^<]*/",
            f"cut[max_tokens={limit}]: /[^<]+/",
        ]
        for name, rule in zip("OHUR", "ohur"):
            rules.append(f'to_{rule}: named_{rule} | cut " {name}:"')
            rules.append(f"named_{rule}[lazy, max_tokens={limit - 1}]: /([^<]*[\\s.,;])?{name}:/")
        return "\n".join(rules)

    def after(self, call: Call, state: State) -> str | Invalid:
        if call.summary is None or not self._FIELDS.match(call.summary):
            return Invalid("no_summary", "Before you look further, summarize with P:, O:, H:, U: and R: in this order.")
        return call.summary


class NoMemory:
    form = ""
    explanation = ""
    heading = ""

    def grammar(self, max_tokens: int) -> str:
        return 'memory: ""'

    def after(self, call: Call, state: State) -> str | Invalid:
        return ""


class History(NoMemory):
    """LensWalk's history: every thought, call and report so far, as text."""

    explanation = "You will remember what was written in earlier turns, but not their frames.\n"
    heading = "History:\n"

    def after(self, call: Call, state: State) -> str | Invalid:
        # The report on this call follows the memory in the next prompt, and joins it with the next call.
        report, thought = state.report and f"The observer reported:\n{state.report}", call.thought
        lines = [state.memory, report, thought and f"You thought: {thought}", f"You called {call.tool} {call.argument}"]
        return "\n".join(filter(None, lines))


def read_subjects(text: str) -> str:
    """The rows of a subject table, one for each id. Models wrap them in prose or in Markdown, which is left out."""
    rows = ([cell.strip() for cell in line.strip().strip("|").split("|")] for line in text.splitlines())
    by_id = {row[0]: " | ".join(row) for row in rows if len(row) == 3 and row[0].strip(":-").lower() not in ("", "id")}
    return "\n".join(by_id.values())


MEMORIES: dict[str, Memory] = {"summary": Summary(), "notes": Notes(), "history": History(), "none": NoMemory()}
