"""The connection to a server. Whatever goes wrong with it becomes a `RequestError`, whose words hold no key."""

import json
import logging
import os
from typing import Any

import openai

from ...errors import InputError
from ...keys import HIDDEN, safe_url, without_keys
from ..config import ModelConfig
from .responses import Response, cause_of, read_response

_MAX_ERROR_CHARACTERS = 500
_LISTING_TIMEOUT_S = 30
_BUSY = (408, 429, 502, 503, 504)


class RequestError(Exception):
    """A request got no usable reply."""

    def __init__(self, cause: str, status: int | None = None, code: Any = None, *, unreachable: bool = False) -> None:
        super().__init__(f"{status} {cause}" if status else cause)
        self.cause = cause
        self.status = status
        self.code = code
        self.unreachable = unreachable

    @property
    def is_refusal(self) -> bool:
        """Whether the server found fault with the request."""
        return self.status in (400, 422)

    @property
    def may_be_refusal(self) -> bool:
        """Ollama, llama.cpp and many small servers answer 500 to a request that they cannot serve."""
        return self.is_refusal or self.status == 500


class Server:
    def __init__(self, config: ModelConfig, key_variable: str) -> None:
        self.model = config.model
        self.key_variable = key_variable
        self._url = str(config.base_url)
        if HIDDEN in self._url:
            raise InputError(f"{self._url} was saved with its key hidden; give the whole URL again")
        key = os.environ.get(key_variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{key_variable} holds a line break or a character that is not ASCII; copy the key again")
        self._client = openai.AsyncOpenAI(
            base_url=self._url,
            api_key=key or "none",
            timeout=config.request_timeout_s,
            max_retries=config.max_retries,
        )
        self._listing_timeout_s = min(config.request_timeout_s, _LISTING_TIMEOUT_S)
        self._has_answered = False
        for http_library in ("httpx", "httpx2"):  # OpenAI's client has used both, and they log each request's URL.
            logging.getLogger(http_library).addFilter(_with_safe_urls)

    async def chat(self, body: dict[str, Any], *, retry: bool = True) -> Response:
        """Ask for a chat completion. With `retry`, ask again after a time-out, a rate limit or a server's fault."""
        client = self._client if retry else self._client.with_options(max_retries=0)
        try:
            payload = await client.post("/chat/completions", body={"model": self.model, **body}, cast_to=object)
        except (json.JSONDecodeError, UnicodeDecodeError):
            return Response(problem="the reply is not JSON")
        except openai.APIError as error:
            raise _request_error(error) from None
        self._has_answered = True
        _raise_wrapped_refusal(payload)
        return read_response(payload)

    async def software(self) -> str | None:
        """Return the `owned_by` of the server's first model, under which open servers give their own name."""
        # A server with no such list may answer 500 or 501, so only one that is busy or starting is asked again.
        for max_retries in (0, self._client.max_retries):
            client = self._client.with_options(max_retries=max_retries, timeout=self._listing_timeout_s)
            try:
                listing: Any = await client.get("/models", cast_to=object)
                return str(listing["data"][0]["owned_by"])
            except openai.APIError as error:
                failure = _request_error(error)
                if failure.unreachable and max_retries:
                    raise failure from None
                if not failure.unreachable and failure.status not in _BUSY:
                    return None
            except (ValueError, LookupError, TypeError):
                return None
        return None

    def raise_if_hopeless(self, error: RequestError) -> None:
        """Stop the run at once if the error's status says that every other request would fail too."""
        if error.status == 401:
            remedy = f"set {self.key_variable} to a key that may use this model"
        elif error.status == 402 or error.code == "insufficient_quota":
            remedy = "add credit, then run the same command to continue"
        elif error.status == 404:
            remedy = "check the model's name, and the URL, which usually ends in /v1"
        elif error.unreachable and not self._has_answered:
            remedy = "check the URL, and that the server is running"
        else:
            return
        raise InputError(f"{self.describe(error)}; {remedy}") from None

    def describe(self, error: RequestError) -> str:
        problem = without_keys(str(error), self._url)[:_MAX_ERROR_CHARACTERS]
        return f"{self.model} at {safe_url(self._url)}: {problem!r}"


def _request_error(error: openai.APIError) -> RequestError:
    if isinstance(error, openai.APIStatusError):
        return RequestError(cause_of(error.body or ""), error.status_code, error.code)
    # The type must match exactly, because a time-out is a subclass of this error.
    return RequestError(str(error), unreachable=type(error) is openai.APIConnectionError)


def _raise_wrapped_refusal(payload: Any) -> None:
    """A gateway that has sent its 200 already puts the true status in the body."""
    error = payload.get("error") if isinstance(payload, dict) else None
    if isinstance(error, dict) and error.get("code") in (400, 401, 402, 404, 422):
        raise RequestError(cause_of(error), error["code"])


def _with_safe_urls(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(safe_url(str(each)) if hasattr(each, "netloc") else each for each in record.args)
    return True
