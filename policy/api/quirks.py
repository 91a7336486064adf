"""What a server accepts. No list of models stays true for long, so it is learned from the server's refusals.

A parameter that a refusal names is dropped. If it names none, plainer and plainer requests are tried until one is
accepted. Only what the server has never accepted is under suspicion, so a bad question in a run teaches nothing.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from .grammars import GRAMMAR_KEYS
from .responses import Response
from .server import RequestError

logger = logging.getLogger(__name__)

NEUTRAL_SAMPLING = {
    "top_p": 1,
    "top_k": -1,
    "min_p": 0,
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
"""The values that leave the model's distribution alone. In their absence, open servers use the checkpoint's own."""

_REPLY_FORMATS = ("tools", *(key for keys in GRAMMAR_KEYS.values() for key in keys))
_DISPENSABLE = (tuple(NEUTRAL_SAMPLING), ("seed",), _REPLY_FORMATS)
"""The parameters that a request can do without, in groups, from the least missed to the most."""
_SPELLINGS = {"tools": r"tool\w*"}
_ABOUT_IMAGES = re.compile(r"image|media", re.IGNORECASE)
_ABOUT_LENGTH = re.compile(r"token|pixel|context", re.IGNORECASE)
"""Tiles might get round such a refusal too, but only because the server would shrink them."""
_MOST_FRUITLESS_SEARCHES = 2
"""After this many in a row, the fault is not in the form of the requests."""


@dataclass(frozen=True, kw_only=True)
class Form:
    """How requests are put."""

    max_images: int | None
    """The most images that one request may hold; None if no limit is known."""
    length_key: str = "max_tokens"
    """OpenAI's reasoning models want max_completion_tokens, which some open servers would silently ignore."""
    dropped: frozenset[str] = frozenset()
    """The parameters that are not sent."""


@dataclass(frozen=True)
class Exchange:
    """A request as it was sent, and what came of it."""

    parameters: dict[str, Any]
    images: int
    outcome: Response | RequestError


Send = Callable[[Form, bool], Awaitable[Exchange]]
"""Sends one request in a form. The flag says whether the client may retry it."""
Change = Callable[[Form], Form]


class ServerQuirks:
    def __init__(self, model: str, max_images: int | None) -> None:
        self.model = model
        self.form = Form(max_images=max_images)
        self._accepted_parameters: set[str] = set()
        self._accepted_images = 1
        self._fruitless_searches = 0
        self._learning = asyncio.Lock()

    async def negotiate(self, send: Send) -> tuple[Exchange, Response]:
        """Send one request in the forms that it takes to get a response. If none does, raise the refusal."""
        while True:
            form = self.form
            exchange = await send(form, True)
            error = exchange.outcome
            if isinstance(error, RequestError) and error.may_be_refusal:
                async with self._learning:
                    # Another request may have taught us something meanwhile.
                    if self.form != form or self._drop_what_is_named(exchange, error):
                        continue
                    accepted = await self._search(send, exchange, error)
                if accepted is None:
                    continue
                exchange = accepted
            if isinstance(exchange.outcome, RequestError):
                raise exchange.outcome
            self._accepted_parameters.update(exchange.parameters)
            self._accepted_images = max(self._accepted_images, exchange.images)
            self._fruitless_searches = 0
            return exchange, exchange.outcome

    def _drop_what_is_named(self, refused: Exchange, error: RequestError) -> bool:
        """Return whether the refusal names a parameter that requests can do without."""
        suspects = refused.parameters.keys() - self._accepted_parameters
        if "max_tokens" in suspects and "max_completion_tokens" in error.cause:
            self.form = replace(self.form, length_key="max_completion_tokens")
            return True
        groups = list(_DISPENSABLE)
        if refused.parameters.get("temperature", 0) <= 1:  # A higher one may be out of range, which the user must know.
            groups.append(("temperature",))
        for group in groups:
            named = {name for name in suspects.intersection(group) if _names(error.cause, name)}
            if named:
                self._adopt(_dropping(named)(self.form))
                return True
        return False

    async def _search(self, send: Send, refused: Exchange, error: RequestError) -> Exchange | None:
        """Pile up changes until the request is accepted, and keep only the last one. If none helps, raise `error`.

        Return the accepted exchange, or None if it made other changes too, and so has to be made again.
        """
        changes = list(self._changes(refused, error))
        if not changes or self._fruitless_searches >= _MOST_FRUITLESS_SEARCHES:
            raise error
        tried = self.form
        for change in changes:
            tried = change(tried)
            exchange = await send(tried, error.is_refusal)  # The client would retry each 500, for half a minute.
            if isinstance(exchange.outcome, Response):
                self._adopt(change(self.form))
                return exchange if tried == self.form else None
            if not exchange.outcome.may_be_refusal:
                raise exchange.outcome
        self._fruitless_searches += 1
        raise error

    def _changes(self, refused: Exchange, error: RequestError) -> Iterator[Change]:
        """Yield what might get the request accepted, the likeliest first."""
        fewer_images = [] if _ABOUT_LENGTH.search(error.cause) else list(self._image_limits(refused, error))
        is_about_images = _ABOUT_IMAGES.search(error.cause)
        if is_about_images:
            yield from fewer_images
        suspects = refused.parameters.keys() - self._accepted_parameters
        # A 500 may pass by itself, and the change would get the credit, so only the most harmless one is tried.
        for group in _DISPENSABLE if error.is_refusal else _DISPENSABLE[:1]:
            if suspects.intersection(group):
                yield _dropping(suspects.intersection(group))
        if error.is_refusal and not is_about_images:
            yield from fewer_images

    def _image_limits(self, refused: Exchange, error: RequestError) -> Iterator[Change]:
        """Yield the limits that the refusal may name, and else half as many images each time."""
        named = [int(number) for number in re.findall(r"\b\d{1,4}\b", error.cause)]
        limit = refused.images
        while limit > self._accepted_images:
            possible = [number for number in named if self._accepted_images <= number < limit]
            limit = max(possible, default=max(limit // 2, self._accepted_images))
            yield _limiting(limit)

    def _adopt(self, form: Form) -> None:
        if form.max_images != self.form.max_images:
            logger.warning("%s takes at most %d images, so frames share images as tiles", self.model, form.max_images)
        for name in sorted(form.dropped - self.form.dropped):
            level = logging.INFO if name in NEUTRAL_SAMPLING else logging.WARNING  # Few hosted models take those.
            logger.log(level, "%s refuses `%s`, so it is no longer sent", self.model, name)
        self.form = form


def _names(cause: str, parameter: str) -> bool:
    return re.search(rf"\b{_SPELLINGS.get(parameter, parameter)}\b", cause, re.IGNORECASE) is not None


def _dropping(names: set[str]) -> Change:
    return lambda form: replace(form, dropped=form.dropped | names)


def _limiting(max_images: int) -> Change:
    return lambda form: replace(form, max_images=max_images)
