"""The reply protocol: `<think>…</think>`, perhaps a summary and a subject table, then one action in its own tag.

An answer may be followed by `<interval>start, end</interval>`: the seconds of the video that show it.
In free text, `&lt;` stands for `<`, so that no text can be taken for a tag.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from .answers.choice import read_choice
from .answers.markup import split_thought, tagged_answers, without_layout_tags
from .question import Span

TOOL_CALL = "tool_call"
TAG_START = re.compile(rf"<(?=/?(?:think|summarize|subjects|select|{TOOL_CALL}|answer|interval)>)")
"""The `<` that begins one of the protocol's tags."""


@dataclass(frozen=True)
class Answer:
    text: str
    """An option's letter, or the answer to an open-ended question."""
    interval: Span | None = None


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
    r"(?><subjects>(?P<subjects>.*?)</subjects>\s*+)?(?><(?P<tag>\w+)>(?P<body>.*?)</(?P=tag)>)\s*+"
    r"(?><interval>(?P<interval>.*?)</interval>\s*+)?",
    re.DOTALL,
)
_SECONDS = r"\s*+([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*+(?:s\s*+)?"
_INTERVAL = re.compile(rf"\s*+\[?{_SECONDS}(?:,|-|\u2013|to){_SECONDS}\]?\s*+")
_ELEMENT = re.compile(r"<([a-z_]{2,40})>[^<]++</\1>")
"""The form in which a plugin's tool is called."""
_LESS_THAN = "&lt;"


def parse_reply(reply: str, options: tuple[str, ...]) -> Action:
    match = _REPLY.fullmatch(reply)
    if match is None or (match["interval"] is not None and match["tag"] != "answer"):
        return Invalid("malformed", "Use exactly one of the reply forms, with nothing before or after it.")
    body = match["body"].strip()
    if match["tag"] == "answer":
        return _answer(_read(body, options), match["interval"])
    name = ""
    if match["tag"] == TOOL_CALL:
        try:
            call = _ToolCall.model_validate_json(body)
        except ValidationError:
            return Invalid("malformed", 'A tool call is one JSON object with a "name" and an object of "arguments".')
        name = call.name
        body = json.dumps(call.arguments, ensure_ascii=False)
    return Call(
        tag=match["tag"],
        argument=body,
        summary=None if match["summary"] is None else _unescaped(match["summary"]),
        subjects=match["subjects"] or "",
        thought=_unescaped(match["thought"]),
        name=name,
    )


def parse_plain_reply(reply: str, options: tuple[str, ...]) -> Answer | Invalid:
    """A reply to the plain prompt, which asks for no tags."""
    return _answer(read_free_form(reply, options), interval=None)


def _answer(text: str | None, interval: str | None) -> Answer | Invalid:
    if not text:
        return Invalid("no_choice", "Give exactly one answer.")
    if interval is None:
        return Answer(text)
    ends = _INTERVAL.fullmatch(interval)
    if not ends or float(ends[1]) > float(ends[2]):
        return Invalid("bad_interval", "An interval is its start and then its end in seconds, such as 12, 17.5.")
    return Answer(text, (float(ends[1]), float(ends[2])))


def read_free_form(reply: str, options: Sequence[str]) -> str | None:
    """The answer that a person would read in a reply. Thoughts, summaries and calls are not answers."""
    _, said = split_thought(reply)
    tagged = tagged_answers(said)
    if tagged:
        return _read(" or ".join(tagged), options)
    return None if has_tags(said) else _read(said, options)


def has_tags(text: str) -> bool:
    """Whether the text holds a part of the protocol, or what may be a call, and so is more than an answer."""
    return bool(TAG_START.search(text) or _ELEMENT.search(without_layout_tags(text)))


def _read(answer: str, options: Sequence[str]) -> str | None:
    answer = _unescaped(answer)
    return read_choice(answer, options) if options else answer or None


def _unescaped(text: str) -> str:
    return text.replace(_LESS_THAN, "<").strip()


def as_text(text: str) -> str:
    """The text of a thought or a summary, in which the protocol's tags are no longer tags."""
    return TAG_START.sub(_LESS_THAN, text)


def _answer_text(answer: str) -> str:
    """The reply grammar allows no `<` at all in an answer, so a model must learn to write it this way."""
    return answer.replace("<", _LESS_THAN)


def with_answer(reply: str, answer: str) -> str:
    """A valid answering reply, with nothing but `answer` in its tag."""
    answer = _answer_text(answer)
    match = _REPLY.fullmatch(reply)
    if match is None or match["body"].strip() == answer:
        return reply
    return reply[: match.start("body")] + answer + reply[match.end("body") :]


def answer_form(answer: str, thought: str) -> str:
    """An answering reply as the instructions show it, in the template's own words."""
    return f"<think>{thought}</think><answer>{answer}</answer>"


def answer_reply(answer: str, thought: str = "", interval: Span | None = None) -> str:
    reply = answer_form(_answer_text(answer), as_text(thought))
    if interval is None:
        return reply
    start_s, end_s = (round(max(time_s, 0), 2) for time_s in sorted(interval))
    return f"{reply}<interval>{start_s:.10g}, {end_s:.10g}</interval>"


def select_reply(indices: list[int], summary: str | None, thought: str = "") -> str:
    return f"{preamble(thought, summary)}<select>{', '.join(map(str, indices))}</select>"


def call_reply(name: str, arguments: object, thought: str = "", summary: str | None = None) -> str:
    return preamble(thought, summary) + tool_call(name, json.dumps(arguments, ensure_ascii=False))


def tool_call(name: str, arguments_json: str) -> str:
    call = f'{{"name": {json.dumps(name)}, "arguments": {arguments_json}}}'
    escaped = call.replace("<", "\\u003c")  # JSON has `<` only within strings, where this is the same character.
    return f"<{TOOL_CALL}>{escaped}</{TOOL_CALL}>"


def preamble(thought: str, summary: str | None) -> str:
    """What a reply holds before its call."""
    notes = "" if summary is None else f"<summarize>{as_text(summary)}</summarize>"
    return f"<think>{as_text(thought)}</think>{notes}"
