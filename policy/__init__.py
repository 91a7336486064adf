"""Policies, the model's fast path and the one episode loop. torch is imported only when a local model loads."""

from ..env import EnvConfig
from .checkpoint import saved_agent
from .config import ModelConfig, SamplingConfig
from .episode import Completion, Policy, Request, Trajectory, Turn, roll_out

__all__ = [
    "Completion",
    "ModelConfig",
    "Policy",
    "Request",
    "SamplingConfig",
    "Trajectory",
    "Turn",
    "load_policy",
    "roll_out",
]


def load_policy(model: str | ModelConfig, env_config: EnvConfig | None = None) -> Policy:
    """Load a hub name, a checkpoint folder or a LoRA folder. The agent defaults to the one it was trained as."""
    from .loading import load_model
    from .local import LocalPolicy

    config = model if isinstance(model, ModelConfig) else ModelConfig(model=str(model))
    env_config = env_config or EnvConfig(**saved_agent(config.model))
    network, processor = load_model(config)
    if hasattr(network, "peft_config"):
        network = network.merge_and_unload()
    return LocalPolicy(network.requires_grad_(False), processor, config, env_config)
