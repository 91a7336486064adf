"""The EAGER reward."""

from .eager import Reward, RewardConfig, eager_reward, margin, margins

__all__ = ["Reward", "RewardConfig", "eager_reward", "margin", "margins"]
