"""How a model is loaded and sampled. Nothing here imports torch, so mistakes are reported at once."""

import re
from dataclasses import dataclass

from ..errors import InputError, require_at_least
from ..plugins import Plugins

_PLAIN_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?(?:/[^\s?#]*)?")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Plugins):
    model: str
    """A name on the Hugging Face hub, a checkpoint folder or a LoRA folder; or its name at base_url."""
    base_url: str | None = None
    """An OpenAI-compatible server, such as http://127.0.0.1:8000/v1. A key is read from OPENAI_API_KEY."""
    observer_base_url: str | None = None
    """The observer's server; without one it runs locally. Its own key, if any, is OBSERVER_API_KEY."""
    judge: str | None = None
    """A model that grades the open-ended answers which match no reference. Default: they are wrong."""
    judge_base_url: str | None = None
    """The judge's server; without one it runs locally. Its own key, if any, is JUDGE_API_KEY."""
    concurrency: int = 32
    """Most requests under way to a server."""
    request_timeout_s: float = 600
    max_retries: int = 6
    """Further attempts after a time-out, a rate limit or a server's fault."""
    max_images: int | None = None
    """Most images in a request; more frames share images as tiles. Default: learned from the server's refusal."""
    reasoning_effort: str | None = None
    """Passed on to the model at base_url, such as low or high."""
    use_cpu: bool = False
    """Run on the CPU even if there is a GPU."""
    bf16: bool | None = None
    """Compute in bfloat16; training keeps fp32 master weights. Default: on a GPU that has it, and fp32 elsewhere."""
    compile: bool | None = None
    """Compile the layers, and decode in CUDA graphs. Default: on a GPU."""
    gpu_memory_gb: float | None = None
    """GPU memory to stay within, in GiB. Default: what is free."""
    batch_size: int = 256
    """Most replies sampled at once; fewer if memory is short. It changes the speed, not the results."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "batch_size", "concurrency", "max_images")
        require_at_least(self, 0, "max_retries")
        require_at_least(self, 0, "gpu_memory_gb", "request_timeout_s", strictly=True)
        for name in ("base_url", "observer_base_url", "judge_base_url"):
            # A URL is saved with the results, so it must not hold a password or a key.
            if (url := getattr(self, name)) is not None and not _PLAIN_URL.fullmatch(url):
                raise InputError(f"{name} must look like https://host:port/v1, with no password and no query")


@dataclass(frozen=True, kw_only=True)
class SamplingConfig:
    temperature: float = 0.0
    """0 is greedy. A checkpoint's own generation settings are never used."""
    constrain: bool = True
    """Allow only replies that follow the protocol."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 0, "temperature")
