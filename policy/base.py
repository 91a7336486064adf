"""What local and API policies share: the way they run episodes, their observer and their judge."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from urllib.parse import urlsplit

from ..env import EnvConfig, Question, TokenCost
from ..errors import InputError
from .config import ModelConfig
from .episode import Episode
from .scheduling import routed, run_in_rounds
from .trajectory import Request, Result, Trajectory


class BasePolicy(ABC):
    def __init__(self, config: ModelConfig, env_config: EnvConfig, width: int) -> None:
        """`width` is the number of episodes under way at once."""
        for role, name in (("observer", env_config.observer), ("judge", config.judge)):
            if getattr(config, f"{role}_base_url") and not name:
                raise InputError(f"{role}_base_url needs the name of a model on that server; add --{role} MODEL")
        self.config, self.env_config, self.width = config, env_config, width

    @property
    @abstractmethod
    def cost(self) -> TokenCost: ...

    @abstractmethod
    def complete(self, requests: Sequence[Request]) -> Sequence[Result | Future[Result]]: ...

    def prefetch(self, questions: Sequence[Question]) -> None:  # noqa: B027
        """A hint that these questions come next."""

    def release(self) -> None:
        """Free what only sampling needs, here and in the observer and judge, if they are loaded."""
        for assistant in map(vars(self).get, ("observer", "judge")):
            if assistant and assistant is not self:
                assistant.release()

    def run(self, episodes: Iterable[Episode]) -> Iterator[Trajectory]:
        # The policy comes last, so that servers are at work while it computes.
        models = {"observer": self.observer, "judge": self.judge, "policy": self}
        return run_in_rounds(routed({role: m.complete for role, m in models.items() if m}), episodes, self.width)

    @cached_property
    def observer(self) -> "BasePolicy | None":
        """Loaded on first use, as SFT replays stored reports. Under training it is a model apart, and never changes."""
        return self._assistant("observer", self.env_config.observer, self.config.observer_base_url)

    @cached_property
    def judge(self) -> "BasePolicy | None":
        return self._assistant("judge", self.config.judge, self.config.judge_base_url)

    def _assistant(self, role: str, name: str | None, url: str | None) -> "BasePolicy | None":
        if not name:
            return None
        config, own_key = self.config, f"{role.upper()}_API_KEY"
        # A key goes only to the server that it is for. OpenAI's is for the first one that is named.
        first = config.base_url or config.observer_base_url or url
        key_variable = own_key if os.environ.get(own_key) or url != first else "OPENAI_API_KEY"
        if key_variable == own_key and not os.environ.get(own_key) and urlsplit(url or "").hostname == "api.openai.com":
            # The user means OPENAI_API_KEY for this server, and another would get it.
            raise InputError(f"OPENAI_API_KEY goes to {first}; put the {role}'s key in {own_key} instead")
        unset = dict.fromkeys(("observer_base_url", "judge", "judge_base_url", "reasoning_effort"))
        try:
            own = replace(config, model=name, base_url=url, **unset)
            return load(own, replace(self.env_config, observer=None), key_variable)
        except InputError as error:
            raise InputError(f"{role}: {error}\nOn a server, the {role} needs --{role}_base_url.") from error


def load(config: ModelConfig, env_config: EnvConfig, key_variable: str = "OPENAI_API_KEY") -> BasePolicy:
    """torch is imported only for a local model, and openai only for one on a server."""
    if config.base_url:
        from .api.client import ApiPolicy

        return ApiPolicy(config, env_config, key_variable)
    from ..engine.loading import load_model
    from ..engine.lora import merge_lora
    from .local import LocalPolicy

    network, processor = load_model(config)
    if hasattr(network, "peft_config"):
        network = merge_lora(network)
    return LocalPolicy(network.requires_grad_(False), processor, config, env_config)
