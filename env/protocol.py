"""The reply protocol: `<think>…</think>`, perhaps `<summarize>…</summarize>`, then one action in its own tag."""

import re
from dataclasses import dataclass

from .answers import read_choice


@dataclass(frozen=True)
class Answer:
    text: str
    """An option's letter, or the answer to an open-ended question."""


@dataclass(frozen=True)
class Call:
    """A request for more frames."""

    tag: str
    argument: str
    summary: str | None


@dataclass(frozen=True)
class Invalid:
    reason: str
    """A short name, under which such replies are counted."""
    feedback: str
    """What the next prompt tells the policy."""


Action = Answer | Call | Invalid

# Atomic groups end each block at its first closing tag, so tags inside a block are text and matching takes linear time.
_REPLY = re.compile(
    r"\s*+(?><think>.*?</think>)\s*+(?><summarize>(?P<summary>.*?)</summarize>\s*+)?"
    r"(?><(?P<tag>\w+)>(?P<body>.*?)</(?P=tag)>)\s*+",
    re.DOTALL,
)


def parse_reply(reply: str, options: tuple[str, ...]) -> Action:
    match = _REPLY.fullmatch(reply)
    if match is None:
        return Invalid("malformed", "Use exactly one of the reply forms, with nothing before or after it.")
    body, summary = match["body"].strip(), match["summary"]
    if match["tag"] != "answer":
        return Call(match["tag"], body, summary and summary.strip())
    answer = read_choice(body, options) if options else body
    return Answer(answer) if answer else Invalid("no_choice", "Give exactly one answer.")


def answer_reply(answer: str, thought: str = "") -> str:
    return f"<think>{thought}</think><answer>{answer}</answer>"


def select_reply(indices: list[int], summary: str, thought: str = "") -> str:
    return f"<think>{thought}</think><summarize>{summary}</summarize><select>{', '.join(map(str, indices))}</select>"
