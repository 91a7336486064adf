"""The reply protocol: `<think>…</think>`, perhaps a summary and a subject table, then one action in its own tag."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from .answers import read_choice

TOOL_CALL = "tool_call"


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
    subjects: str = ""
    thought: str = field(default="", compare=False)
    name: str = ""
    """The tool that a `tool_call` names."""

    @property
    def tool(self) -> str:
        return self.name or self.tag


@dataclass(frozen=True)
class Invalid:
    reason: str
    """A short name, under which such replies are counted."""
    feedback: str
    """What the next prompt tells the policy."""


class _ToolCall(BaseModel):
    name: str
    arguments: dict[str, Any]


Action = Answer | Call | Invalid

# Atomic groups end each block at its first closing tag, so tags inside a block are text and matching takes linear time.
_REPLY = re.compile(
    r"\s*+(?><think>(?P<thought>.*?)</think>)\s*+(?><summarize>(?P<summary>.*?)</summarize>\s*+)?"
    r"(?><subjects>(?P<subjects>.*?)</subjects>\s*+)?(?><(?P<tag>\w+)>(?P<body>.*?)</(?P=tag)>)\s*+",
    re.DOTALL,
)


def parse_reply(reply: str, options: tuple[str, ...]) -> Action:
    match = _REPLY.fullmatch(reply)
    if match is None:
        return Invalid("malformed", "Use exactly one of the reply forms, with nothing before or after it.")
    tag, body, summary, name = match["tag"], match["body"].strip(), match["summary"], ""
    if tag == "answer":
        answer = read_choice(body, options) if options else body
        return Answer(answer) if answer else Invalid("no_choice", "Give exactly one answer.")
    if tag == TOOL_CALL:
        try:
            call = _ToolCall.model_validate_json(body)
        except ValidationError:
            return Invalid("malformed", 'A tool call is one JSON object with a "name" and an object of "arguments".')
        name, body = call.name, json.dumps(call.arguments, ensure_ascii=False)
    return Call(tag, body, summary and summary.strip(), match["subjects"] or "", match["thought"].strip(), name)


def with_answer(reply: str, answer: str) -> str:
    """A valid answering reply, with nothing but `answer` in its tag."""
    match = _REPLY.fullmatch(reply)
    if match is None or match["body"].strip() == answer:
        return reply
    return reply[: match.start("body")] + answer + reply[match.end("body") :]


def answer_reply(answer: str, thought: str = "") -> str:
    return f"<think>{thought}</think><answer>{answer}</answer>"


def select_reply(indices: list[int], summary: str | None, thought: str = "") -> str:
    return f"{_preamble(thought, summary)}<select>{', '.join(map(str, indices))}</select>"


def call_reply(name: str, arguments: object, thought: str = "", summary: str | None = None) -> str:
    return _preamble(thought, summary) + tool_call(name, json.dumps(arguments, ensure_ascii=False))


def tool_call(name: str, arguments_json: str) -> str:
    return f'<{TOOL_CALL}>{{"name": {json.dumps(name)}, "arguments": {arguments_json}}}</{TOOL_CALL}>'


def _preamble(thought: str, summary: str | None) -> str:
    return f"<think>{thought}</think>" + ("" if summary is None else f"<summarize>{summary}</summarize>")
