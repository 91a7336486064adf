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

from ...env import EnvConfig, VideoError
from ...env.observation import EstimatedCost
from ...errors import InputError
from ...process import usable_cores
from ..base import BasePolicy
from ..config import ModelConfig
from ..trajectory import Completion, Request, Result, ServerError
from .messages import hidden_thought, reply_text, request_messages, written
from .quirks import ServerQuirks

_REPLY_ATTEMPTS = 4
"""For a reply that is empty, refused or cut short. The client retries failed requests itself."""
_LENGTH_STEP, _MAX_LENGTH_FACTOR = 4, 64
_CUT_SHORT = "the reply was cut short; raise max_new_tokens"
_MAX_DECODERS = 8
_NO_SUCH_MODEL = re.compile(
    r"(invalid|unknown) model|model\b.{0,200}(not found|not exist)|pinned to|not a valid model", re.IGNORECASE
)


class ApiPolicy(BasePolicy):
    """Sends requests as they come, at most `concurrency` at a time."""

    def __init__(self, config: ModelConfig, env_config: EnvConfig, key_variable: str = "OPENAI_API_KEY") -> None:
        # Twice as many episodes as requests, so that frames are ready whenever a request ends.
        super().__init__(config, env_config, width=2 * config.concurrency)
        self.quirks = ServerQuirks(config.model, config.max_images)
        self._key_variable, self._key = key_variable, os.environ.get(key_variable, "").strip()
        self._completions = openai.AsyncOpenAI(
            base_url=config.base_url,
            api_key=self._key or "none",
            timeout=config.request_timeout_s,
            max_retries=config.max_retries,
        ).chat.completions
        self._sending = asyncio.Semaphore(config.concurrency)
        self._decoding = asyncio.Semaphore(min(usable_cores(), _MAX_DECODERS))
        self._has_answered = False

    @property
    def cost(self) -> EstimatedCost:
        return EstimatedCost(self.env_config.max_pixels)

    def complete(self, requests: Sequence[Request]) -> list[Future[Result]]:
        return [asyncio.run_coroutine_threadsafe(self._complete(request), _loop()) for request in requests]

    async def _complete(self, request: Request) -> Result:
        if not request.max_new_tokens:  # A probe needs exact logits, which a server does not give.
            return Completion(text="", prompt_tokens=0, reply_tokens=0)
        tokens: Counter[str] = Counter()
        try:
            text = await self._reply(request, tokens)
        except VideoError as error:
            return error
        except (openai.APIError, ServerError) as error:
            self._stop_if_hopeless(error)
            return ServerError(self._described(error), tokens["prompt"], tokens["reply"])
        return Completion(text=text, prompt_tokens=tokens["prompt"], reply_tokens=tokens["reply"])

    async def _reply(self, request: Request, tokens: Counter[str]) -> str:
        """Ask until a reply is usable, and add what each attempt costs to `tokens`."""
        factor, problem, free_text = self.quirks.length_factor, "", not request.observation.grammar
        reasons = False
        for attempt in range(_REPLY_ATTEMPTS):
            try:
                response = await self._send(request, request.max_new_tokens * factor, attempt)
            except openai.BadRequestError:
                if attempt or factor == 1:
                    raise
                factor = 1  # The room that earlier replies needed may not fit beside this prompt.
                continue
            if usage := getattr(response, "usage", None):
                tokens.update(prompt=usage.prompt_tokens or 0, reply=usage.completion_tokens or 0)
            choice: Any = next(iter(getattr(response, "choices", None) or ()), None)
            if not (problem := _problem(choice, free_text=free_text)):
                self.quirks.length_factor = max(self.quirks.length_factor, factor if reasons else 1)
                message, repair = choice.message, request.sampling.constrain
                text = written(message) if free_text else reply_text(message, repair=repair)
                return text.encode(errors="replace").decode()  # JSON can hold half a character.
            if problem == _CUT_SHORT:
                reasons = hidden_thought(choice.message) or not written(choice.message) or _reasoned(usage)
                if factor >= (_MAX_LENGTH_FACTOR if reasons else _LENGTH_STEP):  # Rambling gets more room only once.
                    break
                factor *= _LENGTH_STEP
        raise ServerError(problem)

    async def _send(self, request: Request, max_tokens: int, attempt: int) -> Any:
        observation, quirks = request.observation, self.quirks
        optional = {"temperature": request.sampling.temperature, "seed": (request.seed + attempt) % 2**31}
        optional["tools"] = [{"type": "function", "function": function} for function in observation.functions] or None
        optional["reasoning_effort"] = self.config.reasoning_effort
        while True:
            async with self._decoding:
                max_pixels = self.env_config.max_pixels
                messages = await asyncio.to_thread(request_messages, observation, max_pixels, quirks.max_images)
            async with self._sending:
                sent = {
                    key: value for key, value in optional.items() if value is not None and key not in quirks.refused
                }
                sent |= {"model": self.config.model, "messages": messages, quirks.length_key: max_tokens}
                try:
                    response = await self._completions.create(**sent)
                except (json.JSONDecodeError, UnicodeDecodeError):
                    return None
                except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                    if quirks.adapt(_message(error), sent):
                        continue
                    raise
            self._has_answered = True
            return response

    def _stop_if_hopeless(self, error: Exception) -> None:
        """Some faults would meet every request."""
        status, remedy = getattr(error, "status_code", None), None
        if status == 401 or (status == 403 and not self._has_answered):
            remedy = f"set {self._key_variable} to a key that may use this model"
        elif getattr(error, "code", None) == "insufficient_quota" or status == 402:
            remedy = "add credit, then run the same command to continue"
        elif status == 404 or (status and _NO_SUCH_MODEL.search(_message(error))):
            remedy = "check the model's name, and the URL, which usually ends in /v1"
        elif type(error) is openai.APIConnectionError and not self._has_answered:
            remedy = "check the URL, and that the server is running"
        if remedy:
            raise InputError(f"{self._described(error)}; {remedy}") from None

    def _described(self, error: Exception) -> str:
        """Some servers quote the key that they reject."""
        problem = f"{error.status_code} {_message(error)}" if isinstance(error, openai.APIStatusError) else str(error)
        problem = problem.replace(self._key, "***") if self._key else problem
        return f"{self.config.model} at {self.config.base_url}: {problem[:500]!r}"


def _problem(choice: Any, *, free_text: bool) -> str | None:
    if not isinstance(message := getattr(choice, "message", None), ChatCompletionMessage):
        return "the reply is empty"
    if message.refusal or choice.finish_reason == "content_filter":
        return f"the model refused ({message.refusal or 'content filter'})"
    text = written(message).strip()
    # An observer's report is of use even without its end.
    if choice.finish_reason == "length" and not (free_text and text):
        return _CUT_SHORT
    return None if text or message.tool_calls else "the reply is empty"


def _reasoned(usage: Any) -> bool:
    return bool(usage and usage.completion_tokens_details and usage.completion_tokens_details.reasoning_tokens)


def _message(error: Exception) -> str:
    """The server's own words, without the status code."""
    body = getattr(error, "body", None)
    return str(body.get("message") or body.get("detail") or body if isinstance(body, dict) else body)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Requests run on a thread of their own, so that they go on while a local model computes, and can be cancelled."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="requests", daemon=True).start()
    return loop
