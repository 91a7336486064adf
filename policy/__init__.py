"""Policies, the model's fast path and the one episode loop. torch is imported only when a local model loads."""

from ..env import EnvConfig
from ..plugins import load_plugins
from ..storage.agent import saved_agent
from .base import load
from .config import ModelConfig, SamplingConfig
from .episode import Policy, roll_out
from .trajectory import Completion, Request, Trajectory, Turn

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
    """Load a hub name, a checkpoint folder, a LoRA folder or, with `base_url`, a model on a server.

    The agent defaults to the one that the model was trained as.
    """
    config = model if isinstance(model, ModelConfig) else ModelConfig(model=str(model))
    load_plugins(config.plugins)
    env_config = env_config or EnvConfig(**({} if config.base_url else saved_agent(config.model)))
    policy = load(config, env_config)
    if (env_config.observer, config.observer_base_url) == (config.model, config.base_url):
        policy.observer = policy
    return policy
