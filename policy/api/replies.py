"""Turn a server's reply into the protocol's text."""

import re

from ...env.answers.markup import split_thought
from ...env.protocol import TOOL_CALL, Answer, Call, as_text, has_tags, parse_reply, tool_call
from .responses import Response

_PROSE = re.compile(r"(.*?)(?=<(?:summarize|subjects|select|tool_call|answer)>)", re.DOTALL)
"""All that precedes the first of the protocol's tags."""
_THOUGHT_AS_CALL = re.compile(r"\A<tool_call>(\s*+[^\s{].*?)</?tool_call>(?=\s*<\w+>)", re.DOTALL)
"""Qwen3-VL avoids its token for `<think>`, and puts its thought in the tags of a call."""
_CITED = r"(?:(?<=</answer>)\s*+<interval>[^<]*+</interval>)?"
_NOTES = r"(?:<(summarize|subjects)>(?:(?!<\1>).)*?</\1>\s*){0,2}+"
_ACTION = re.compile(_NOTES + r"<(select|tool_call|answer)>(?:(?!<\2>).)*?</\2>" + _CITED, re.DOTALL)
"""An action, with the notes before it and the interval that an answer cites."""


def reply_text(response: Response, *, repair: bool) -> str:
    """Return the reply as a local model would have written it, with its thought and its native call in their tags.

    `repair` drops prose around the action, and reads a reply with no tags as an answer. A reply with a native call is
    always repaired.
    """
    text = response.text.strip()
    thought = response.thought.strip()
    if response.call:
        return _repaired(text + tool_call(*response.call), thought)
    if repair:
        return _repaired(text, thought)
    if thought and "<think>" not in text:
        return f"<think>{as_text(thought)}</think>{text}"
    return text


def _is_well_formed(text: str) -> bool:
    action = parse_reply(text, ())
    return isinstance(action, Answer) or (isinstance(action, Call) and action.tag in ("select", TOOL_CALL))


def _repaired(text: str, hidden_thought: str) -> str:
    if _is_well_formed(text):  # What looks like a thought inside its summary or its answer is text.
        thought, _, said = text.removeprefix("<think>").partition("</think>")
        return f"<think>{as_text(thought or hidden_thought)}</think>{said}"
    thought, said = _split(_THOUGHT_AS_CALL.sub(r"<think>\1</think>", text))
    # A reply with several actions is left as it is, and is invalid.
    actions = [action[0] for action in _ACTION.finditer(said)]
    if len(actions) == 1:
        said = actions[0]
    if not has_tags(said):
        said = f"<answer>{said}</answer>"
    return f"<think>{as_text(thought or hidden_thought)}</think>{said}"


def _split(text: str) -> tuple[str, str]:
    """Split off the thought, because tags inside it are not actions. Without one, the prose before the action is."""
    thought, said = split_thought(text)
    if thought and said.strip():
        return thought, said.strip()
    # An action may also follow a thought that is never closed.
    unclosed = text.removeprefix("<think>") if text.startswith("<think>") and "</think>" not in text else said
    prose = _PROSE.match(unclosed)
    if prose:
        return prose[1], unclosed[prose.end() :]
    return thought, said.strip()
