"""Turn a server's reply into the protocol's text."""

import json
import re
from typing import Any

from ...env.protocol import tool_call

_THOUGHT = re.compile(r"(.*?)</think>", re.DOTALL)
"""All that precedes the end of a thought. Some chat templates write the opening tag themselves."""
_PROSE = re.compile(r"(.*?)(?=<(?:summarize|subjects|select|tool_call|answer)>)", re.DOTALL)
"""All that precedes the first of the protocol's tags."""
_CITED = r"(?:(?<=</answer>)\s*+<interval>[^<]*+</interval>)?"
_ACTION = re.compile(r"(?:<(summarize|subjects)>.*?</\1>\s*)*+<(select|tool_call|answer)>.*?</\2>" + _CITED, re.DOTALL)
"""An action, with the notes before it and the interval that an answer cites."""


def written(message: Any) -> str:
    """Return a reply's text, which some servers send as a list of parts."""
    content = message.content
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def hidden_thought(message: Any) -> str:
    """Return what a server's reasoning parser took out of the reply. Servers differ in the field's name."""
    thought = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    return thought if isinstance(thought, str) else ""


def reply_text(message: Any, *, repair: bool) -> str:
    """Return the reply as a local model would have written it, with its thought and its native call in their tags.

    A server cannot be held to our grammar. `repair` drops prose around the action, and reads a reply with no tags as
    an answer. A reply with a native call is always repaired.
    """
    text = written(message).strip()
    thought = hidden_thought(message).strip()
    call = _native_call(message)
    if call or repair:
        return _repaired(text + call, thought)
    if thought and "<think>" not in text:
        return f"<think>{thought}</think>{text}"
    return text


def _native_call(message: Any) -> str:
    """Return the reply's call in the protocol's tag, or the empty string if it has none."""
    # A turn has one action, so of parallel calls the first is taken.
    for call in message.tool_calls or ():
        function = getattr(call, "function", None)
        if not function:
            continue
        arguments = function.arguments or {}
        # Most servers send the arguments as text, and some as an object.
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        return tool_call(function.name, arguments)
    return ""


def _repaired(text: str, thought: str) -> str:
    # The thought is split off first, because tags inside it are not actions.
    opening = _THOUGHT.match(text) or _PROSE.match(text)
    if opening:
        written_thought = opening[1].split("<think>", 1)[-1]
        thought = written_thought or thought
        text = text[opening.end() :].strip()
    # A reply with several actions is left as it is, and is invalid.
    actions = [action[0] for action in _ACTION.finditer(text)]
    if len(actions) == 1:
        text = actions[0]
    if "<" not in text:
        text = f"<answer>{text}</answer>"
    return f"<think>{thought}</think>{text}"
