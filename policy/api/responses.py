"""Read a server's JSON, of which no part can be relied on to be there or to have its type."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

_GOOD_ENDS = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use")
"""The finish reasons of a model that has said all it meant to. Any other may leave a part of a reply."""
_OUT_OF_ROOM = ("length", "max_tokens", "model_length")


@dataclass(frozen=True, kw_only=True)
class Response:
    text: str = ""
    thought: str = ""
    """What a server's reasoning parser took out of the text."""
    call: tuple[str, str] | None = None
    """The name and the JSON arguments of the first native call. A turn has one action, so the others are left."""
    cut_short: bool = False
    problem: str = ""
    """Why nothing of it can be used."""
    prompt_tokens: int = 0
    reply_tokens: int = 0
    """Hidden reasoning included."""
    reasoned: bool = False
    """Whether tokens went on reasoning that is not in the text."""


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _Call(BaseModel):
    function: _Function | None = None


class _Message(BaseModel):
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    refusal: Any = None
    tool_calls: list[_Call] | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _UsageDetails(BaseModel):
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    completion_tokens_details: _UsageDetails | None = None


class _Body(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


def read_response(payload: Any) -> Response:
    """Read the body of a response whose status says that all is well."""
    try:
        body = _Body.model_validate(payload)
    except ValidationError:
        return Response(problem=f"the reply is no chat completion: {cause_of(payload)}")
    choice = body.choices[0] if body.choices else _Choice()
    message = choice.message or _Message()
    text = _text(message)
    thought = _thought(message)

    usage = body.usage or _Usage()
    prompt_tokens = usage.prompt_tokens or 0
    completion_tokens = usage.completion_tokens or 0
    # Gemini counts its thinking in the total alone.
    reply_tokens = max(completion_tokens, (usage.total_tokens or 0) - prompt_tokens if prompt_tokens else 0)
    details = usage.completion_tokens_details or _UsageDetails()
    # A token holds at least a byte, so a text that is shorter than its count is not all that was written.
    has_hidden_tokens = reply_tokens > min(completion_tokens, len(text.encode()))
    return Response(
        text=text,
        thought=thought,
        call=_call(message),
        cut_short=(choice.finish_reason or "").lower() in _OUT_OF_ROOM,
        problem=_problem(body, choice, payload),
        prompt_tokens=prompt_tokens,
        reply_tokens=reply_tokens,
        reasoned=bool(thought or details.reasoning_tokens or has_hidden_tokens or not text),
    )


def cause_of(error: Any) -> str:
    """Return the words of a server's error, with those of the provider behind a gateway."""
    if isinstance(error, str):
        with suppress(ValueError):
            nested = json.loads(error)
            if isinstance(nested, dict | list):
                return cause_of(nested)
        return error
    if isinstance(error, list):
        return "; ".join(map(cause_of, error))
    if not isinstance(error, dict):
        return str(error)
    metadata = error.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    parts = [error.get("error"), error.get("message"), error.get("detail"), upstream]
    return ": ".join(cause_of(part) for part in parts if part) or str(error)


def _problem(body: _Body, choice: _Choice, payload: Any) -> str:
    error = choice.error or body.error
    if error:
        return f"the server failed: {cause_of(error)}"
    if not body.choices:
        return f"the reply is empty: {cause_of(payload)}"
    if choice.message and choice.message.refusal:
        return f"the model refused: {choice.message.refusal}"
    if (choice.finish_reason or "").lower() not in (*_GOOD_ENDS, *_OUT_OF_ROOM):
        return f"the model did not finish: finish_reason is {choice.finish_reason}"
    return ""


def _text(message: _Message) -> str:
    """Some servers send the text as a list of parts."""
    content = message.content or ""
    if isinstance(content, list):
        content = "".join(str(part.get("text") or "") for part in content)
    return _whole_characters(content)


def _thought(message: _Message) -> str:
    thought = message.reasoning_content or message.reasoning
    return _whole_characters(thought) if isinstance(thought, str) else ""


def _call(message: _Message) -> tuple[str, str] | None:
    for call in message.tool_calls or ():
        if call.function:
            arguments = call.function.arguments or {}
            # Most servers send the arguments as text, and some as an object.
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            return call.function.name, _whole_characters(text)
    return None


def _whole_characters(text: str) -> str:
    """JSON can hold half of a surrogate pair, which could not be saved as UTF-8."""
    return text.encode(errors="replace").decode()
