"""Find out whether a server can be held to a grammar, and under which key it takes one."""

import asyncio
from typing import Any

from .gbnf import to_gbnf
from .server import RequestError, Server

GRAMMAR_KEYS = {
    "vllm": ("structured_outputs", "guided_grammar"),
    "sglang": ("ebnf",),
    "llamacpp": ("grammar",),
}
"""The keys that each server's versions have used, with the newest first."""

_TRIAL_REPLY = "<answer>held 4 sure</answer>"
_TRIAL_TOKENS = 48


class GrammarSupport:
    """Servers ignore the keys that they do not know, so a key counts only once a trial shows that it binds."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._search: asyncio.Task[str | None] | None = None

    async def parameter(self, lark: str, *, rambled: bool) -> dict[str, Any]:
        """Return the parameter that holds the server to this grammar, or none if it cannot be held."""
        key = await self._key()
        if key is None:
            return {}
        # Bounds on free text cost vLLM's and SGLang's XGrammar seconds for each grammar, and nearly every turn has
        # its own. So they get bounds only once a reply has run on.
        gbnf = to_gbnf(lark, bounded=rambled or key in GRAMMAR_KEYS["llamacpp"])
        return _as_parameter(key, gbnf) if gbnf else {}

    async def _key(self) -> str | None:
        """Return the key that binds, if any. All requests share one search, which is made again if it fails."""
        if self._search is None or (self._search.done() and self._search.exception()):
            self._search = asyncio.create_task(self._find_key())
        return await asyncio.shield(self._search)

    async def _find_key(self) -> str | None:
        for key in GRAMMAR_KEYS.get(await self._server.software() or "", ()):
            if await self._binds(key):
                return key
        return None

    async def _binds(self, key: str) -> bool:
        """A model that always reasons first fails this trial, and so keeps the room to reason."""
        body = {
            "messages": [{"role": "user", "content": [{"type": "text", "text": "Say hello."}]}],
            "max_tokens": _TRIAL_TOKENS,
            **_as_parameter(key, f'root ::= "{_TRIAL_REPLY}"'),
        }
        try:
            response = await self._server.chat(body)
        except RequestError as error:
            if error.may_be_refusal:
                return False
            raise
        return response.text.strip() == _TRIAL_REPLY


def _as_parameter(key: str, gbnf: str) -> dict[str, Any]:
    return {key: {"grammar": gbnf} if key == "structured_outputs" else gbnf}
