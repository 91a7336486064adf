"""What the sampler is asked for, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..sequences import Example, Tokens


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One prompt to continue, some probes to score, or both."""

    prompt: Tokens
    max_new_tokens: int
    """0 asks for the probes alone."""
    temperature: float = 0.0
    seed: int = 0
    grammar: str | None = None
    probes: Sequence[Example] = ()

    @property
    def prompts(self) -> list[Tokens]:
        """The distinct prompts that the model reads for this job. The probes usually have one between them."""
        own = [self.prompt] if self.max_new_tokens else []
        return list(dict.fromkeys(own + [probe.prompt for probe in self.probes]))


@dataclass(kw_only=True, eq=False)
class Sample:
    reply: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    allowed: list[np.ndarray] = field(default_factory=list)
    """Under a grammar, the bitmask that each token of the reply was drawn under."""
    probe_logprobs: list[float] = field(default_factory=list)
