"""How a model is loaded and sampled. Nothing here imports torch, so mistakes are reported at once."""

import re
from dataclasses import dataclass

from ..engine.config import EngineConfig
from ..errors import InputError
from ..plugins import Plugins
from ..settings import Count, Natural, NonNegative, Positive, Settings

_PLAIN_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?(?:/[^\s?#]*)?")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Plugins, EngineConfig):
    base_url: str | None = None
    """An OpenAI-compatible server, such as http://127.0.0.1:8000/v1. A key is read from OPENAI_API_KEY."""
    observer_base_url: str | None = None
    """The observer's server; without one it runs locally. Its own key, if any, is OBSERVER_API_KEY."""
    judge: str | None = None
    """A model that grades the open-ended answers which match no reference. Default: they are wrong."""
    judge_base_url: str | None = None
    """The judge's server; without one it runs locally. Its own key, if any, is JUDGE_API_KEY."""
    concurrency: Count = 32
    """Most requests under way to a server."""
    request_timeout_s: Positive = 600
    max_retries: Natural = 6
    """Further attempts after a time-out, a rate limit or a server's fault."""
    max_images: Count | None = None
    """Most images in a request; more frames share images as tiles. Default: learned from the server's refusal."""
    reasoning_effort: str | None = None
    """Passed on to the model at base_url, such as low or high."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("base_url", "observer_base_url", "judge_base_url"):
            require_plain_url(name, getattr(self, name))

    def require_local(self) -> None:
        if self.base_url:
            raise InputError("this command needs the model's weights, which a server does not give; leave out base_url")


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(Settings):
    temperature: NonNegative = 0.0
    """0 is greedy. A checkpoint's own generation settings are never used."""
    constrain: bool = True
    """Allow only replies that follow the protocol."""
    seed: int = 0


def require_plain_url(key: str, url: str | None) -> None:
    """A URL is saved with the results, so it must not hold a password or a key."""
    if url is not None and not _PLAIN_URL.fullmatch(url):
        raise InputError(f"{key} must look like https://host:port/v1, with no password and no query")
