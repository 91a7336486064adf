"""How a model is loaded and sampled. Nothing here imports torch, so mistakes are reported at once."""

from dataclasses import dataclass

from ..env.errors import require_at_least


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    model: str
    """A name on the Hugging Face hub, a checkpoint folder or a LoRA folder."""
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
        require_at_least(self, 1, "batch_size")
        require_at_least(self, 0, "gpu_memory_gb", strictly=True)


@dataclass(frozen=True, kw_only=True)
class SamplingConfig:
    temperature: float = 0.0
    """0 is greedy. A checkpoint's own generation settings are never used."""
    constrain: bool = True
    """Allow only replies that follow the protocol."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 0, "temperature")
