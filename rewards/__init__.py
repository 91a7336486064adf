"""The EAGER reward."""

from .eager import REWARDS, Reward, RewardConfig, eager_reward, margin, margins

__all__ = ["REWARDS", "Reward", "RewardConfig", "eager_reward", "margin", "margins"]
