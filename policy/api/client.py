"""A model on an OpenAI-compatible server as a policy."""

import asyncio
import json
import os
import re
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

import openai
from openai.types.chat import ChatCompletionMessage

from ...env import EnvConfig, Observation, VideoError
from ...errors import InputError
from ...process import usable_cores
from ..base import Policy
from ..config import ModelConfig
from ..trajectory import Completion, Request, Result, ServerError
from .messages import request_messages
from .quirks import ServerQuirks
from .replies import hidden_thought, reply_text, written

_REPLY_ATTEMPTS = 4
"""How often a reply that is empty, refused or cut short is asked for. OpenAI's client retries failed requests."""
_LENGTH_STEP = 4
"""After a reply is cut short, the next attempt gets this many times the room."""
_MAX_LENGTH_FACTOR = 64
_EMPTY = "the reply is empty"
_CUT_SHORT = "the reply was cut short; raise max_new_tokens"
_MAX_DECODERS = 8
_MAX_ERROR_CHARACTERS = 500
_NO_SUCH_MODEL = re.compile(
    r"(invalid|unknown) model|model\b.{0,200}(not found|not exist)|pinned to|not a valid model", re.IGNORECASE
)


class ApiPolicy(Policy):
    """Sends requests as they come, at most `concurrency` at a time."""

    def __init__(self, config: ModelConfig, env_config: EnvConfig, key_variable: str = "OPENAI_API_KEY") -> None:
        # Twice as many episodes run as requests are sent, so that frames are ready whenever a request ends.
        super().__init__(config, env_config, width=2 * config.concurrency)
        self.quirks = ServerQuirks(config.model, config.max_images)
        self._key_variable = key_variable
        self._key = os.environ.get(key_variable, "").strip()
        self._completions = openai.AsyncOpenAI(
            base_url=config.base_url,
            api_key=self._key or "none",
            timeout=config.request_timeout_s,
            max_retries=config.max_retries,
        ).chat.completions
        self._sending = asyncio.Semaphore(config.concurrency)
        self._decoding = asyncio.Semaphore(min(usable_cores(), _MAX_DECODERS))
        self._has_answered = False

    def complete(self, requests: Sequence[Request]) -> list[Future[Result]]:
        return [asyncio.run_coroutine_threadsafe(self._complete(request), _event_loop()) for request in requests]

    async def _complete(self, request: Request) -> Result:
        if not request.max_new_tokens:  # A probe needs exact logits, which a server does not give.
            return Completion(text="", prompt_tokens=0, reply_tokens=0)
        tokens: Counter[str] = Counter()
        try:
            text = await self._reply(request, tokens)
        except VideoError as error:
            return error
        except (openai.APIError, ServerError) as error:
            self._raise_if_fatal(error)
            return ServerError(self._describe(error), tokens["prompt"], tokens["reply"])
        return Completion(text=text, prompt_tokens=tokens["prompt"], reply_tokens=tokens["reply"])

    async def _reply(self, request: Request, tokens: Counter[str]) -> str:
        """Ask until a reply is usable, and add what each attempt costs to `tokens`."""
        length_factor = self.quirks.length_factor
        cut_while_reasoning = False
        problem = ""
        for attempt in range(_REPLY_ATTEMPTS):
            try:
                response = await self._send(request, request.max_new_tokens * length_factor, attempt)
            except openai.BadRequestError:
                if attempt > 0 or length_factor == 1:
                    raise
                length_factor = 1  # The room that earlier replies needed may not fit beside this prompt.
                continue
            usage = getattr(response, "usage", None)
            if usage:
                tokens["prompt"] += usage.prompt_tokens or 0
                tokens["reply"] += usage.completion_tokens or 0

            choice = _first_choice(response)
            problem = _problem(choice, request.observation)
            if not problem:
                if cut_while_reasoning:  # Later replies will need as much room, so they start with it.
                    self.quirks.length_factor = max(self.quirks.length_factor, length_factor)
                return _text(choice.message, request)
            if problem == _CUT_SHORT:
                cut_while_reasoning = _was_reasoning(choice.message, usage)
                # A reply that only rambles gets more room once.
                max_factor = _MAX_LENGTH_FACTOR if cut_while_reasoning else _LENGTH_STEP
                if length_factor >= max_factor:
                    break
                length_factor *= _LENGTH_STEP
        raise ServerError(problem)

    async def _send(self, request: Request, max_tokens: int, attempt: int) -> Any:
        """Send a request, and send it again for as long as the server's refusals tell us what to change.

        Return the response, or None if it is not JSON.
        """
        while True:
            async with self._decoding:
                messages = await asyncio.to_thread(
                    request_messages, request.observation, self.env_config.max_pixels, self.quirks.max_images
                )
            async with self._sending:
                body = self._optional_parameters(request, attempt)
                body["model"] = self.config.model
                body["messages"] = messages
                body[self.quirks.length_key] = max_tokens
                try:
                    response = await self._completions.create(**body)
                except (json.JSONDecodeError, UnicodeDecodeError):
                    return None
                except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                    if self.quirks.adapt(_server_message(error), body):
                        continue
                    raise
            self._has_answered = True
            return response

    def _optional_parameters(self, request: Request, attempt: int) -> dict[str, Any]:
        """Return the parameters that are set, and that the server has not refused."""
        observation = request.observation
        parameters: dict[str, Any] = {
            "temperature": request.sampling.temperature,
            "seed": (request.seed + attempt) % 2**31,
        }
        if observation.functions and not observation.plain:
            parameters["tools"] = [{"type": "function", "function": function} for function in observation.functions]
        if self.config.reasoning_effort is not None:
            parameters["reasoning_effort"] = self.config.reasoning_effort
        return {name: value for name, value in parameters.items() if name not in self.quirks.refused}

    def _raise_if_fatal(self, error: Exception) -> None:
        """Stop the run with an `InputError` if every other request would fail in the same way."""
        status = getattr(error, "status_code", None)
        if status == 401 or (status == 403 and not self._has_answered):
            remedy = f"set {self._key_variable} to a key that may use this model"
        elif getattr(error, "code", None) == "insufficient_quota" or status == 402:
            remedy = "add credit, then run the same command to continue"
        elif status == 404 or (status and _NO_SUCH_MODEL.search(_server_message(error))):
            remedy = "check the model's name, and the URL, which usually ends in /v1"
        # The type must match exactly, because a time-out is a subclass of this error, and may pass.
        elif type(error) is openai.APIConnectionError and not self._has_answered:
            remedy = "check the URL, and that the server is running"
        else:
            return
        raise InputError(f"{self._describe(error)}; {remedy}") from None

    def _describe(self, error: Exception) -> str:
        if isinstance(error, openai.APIStatusError):
            problem = f"{error.status_code} {_server_message(error)}"
        else:
            problem = str(error)
        if self._key:  # Some servers quote the key that they reject.
            problem = problem.replace(self._key, "***")
        return f"{self.config.model} at {self.config.base_url}: {problem[:_MAX_ERROR_CHARACTERS]!r}"


def _first_choice(response: Any) -> Any:
    choices = getattr(response, "choices", None) or ()
    return next(iter(choices), None)


def _problem(choice: Any, observation: Observation) -> str | None:
    """Say why a reply cannot be used, or return None if it can."""
    message = getattr(choice, "message", None)
    if not isinstance(message, ChatCompletionMessage):
        return _EMPTY
    if message.refusal or choice.finish_reason == "content_filter":
        return f"the model refused ({message.refusal or 'content filter'})"
    text = written(message).strip()
    if choice.finish_reason == "length":
        # An observer's report is of use even without its end, but an answer or an action is not.
        is_report = not observation.grammar and not observation.plain
        return None if is_report and text else _CUT_SHORT
    has_call = bool(message.tool_calls) and not observation.plain
    return None if text or has_call else _EMPTY


def _text(message: Any, request: Request) -> str:
    """Return a usable reply in the form that its observation asks for."""
    observation = request.observation
    if observation.plain or not observation.grammar:
        text = written(message)
    else:
        text = reply_text(message, repair=request.sampling.constrain)
    # JSON can hold half of a surrogate pair, which could not be saved as UTF-8.
    return text.encode(errors="replace").decode()


def _was_reasoning(message: Any, usage: Any) -> bool:
    """Whether a reply that was cut short spent its tokens on hidden reasoning."""
    if hidden_thought(message) or not written(message):
        return True
    details = usage.completion_tokens_details if usage else None
    return bool(details and details.reasoning_tokens)


def _server_message(error: Exception) -> str:
    """Return the server's own words, without the status code."""
    body = getattr(error, "body", None)
    if isinstance(body, dict):
        return str(body.get("message") or body.get("detail") or body)
    return str(body)


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Requests run on a thread of their own, so that they go on while a local model computes, and can be cancelled."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="requests", daemon=True).start()
    return loop
