"""An agent is a configuration of the environment."""

from dataclasses import dataclass
from typing import Any, Literal

from .errors import InputError, require_at_least

AGENTS: dict[str, dict[str, Any]] = {
    "revise": {"tools": ("select",), "memory": "summary", "max_turns": 4, "frames_per_turn": 3},
    "uniform": {"tools": (), "memory": "none", "max_turns": 1, "frames_per_turn": 8},
    "blind": {"tools": (), "memory": "none", "max_turns": 1, "frames_per_turn": 0},
}
_FROM_AGENT: Any = None


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    agent: str = "revise"
    """revise, uniform or blind. It gives tools, memory, max_turns and frames_per_turn their defaults."""
    tools: tuple[str, ...] = _FROM_AGENT
    """The ways in which the policy may ask for frames."""
    memory: str = _FROM_AGENT
    """What passes from turn to turn: summary or none."""
    max_turns: int = _FROM_AGENT
    """Replies allowed per episode, invalid ones included."""
    frames_per_turn: int = _FROM_AGENT
    """Frames shown in the first turn, and the most that one selection may ask for."""
    fps: float = 1.0
    """Rate of the timeline on which frame indices count. It rises for a video too short for the first turn's frames."""
    max_pixels: int = 448 * 448
    """Larger frames are shrunk to this area. SmolVLM2 always takes 512 x 512."""
    max_tokens: int = 32768
    """Budget for all frames seen so far plus the prompt. Once it is spent, the policy must answer."""
    max_new_tokens: int = 384
    """Longest reply."""
    decoder: Literal["pyav", "decord"] = "pyav"
    """decord is for repeating published numbers; it misreads some files."""

    def __post_init__(self) -> None:
        if self.agent not in AGENTS:
            raise InputError(f"agent must be one of {', '.join(AGENTS)}, got {self.agent!r}")
        for name, value in AGENTS[self.agent].items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)
        require_at_least(self, 1, "max_turns", "max_pixels", "max_tokens", "max_new_tokens")
        require_at_least(self, 1 if self.tools else 0, "frames_per_turn")
        require_at_least(self, 0, "fps", strictly=True)
