"""What local and API policies share: the way they run episodes, and their observer."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property

from ..env import EnvConfig, InputError, Question, TokenCost
from .config import ModelConfig
from .episode import Episode, Request, Result, Trajectory
from .scheduling import routed, run_in_rounds


class BasePolicy(ABC):
    def __init__(self, config: ModelConfig, env_config: EnvConfig, width: int) -> None:
        """`width` is the number of episodes under way at once."""
        if config.observer_base_url and not env_config.observer:
            raise InputError("observer_base_url needs the name of a model on that server; add --observer MODEL")
        self.config, self.env_config, self.width = config, env_config, width

    @property
    @abstractmethod
    def cost(self) -> TokenCost: ...

    @abstractmethod
    def complete(self, requests: Sequence[Request]) -> Sequence[Result | Future[Result]]: ...

    def prepare(self, questions: Sequence[Question]) -> None:  # noqa: B027
        """A hint that these questions come next."""

    def run(self, episodes: Iterable[Episode]) -> Iterator[Trajectory]:
        complete = routed(self.complete, self.observer.complete) if self.observer else self.complete
        return run_in_rounds(complete, episodes, self.width)

    @cached_property
    def observer(self) -> "BasePolicy | None":
        """Loaded on first use, as SFT replays stored reports. Under training it is a model apart, and never changes."""
        config, name = self.config, self.env_config.observer
        if not name:
            return None
        url = config.observer_base_url
        # A key goes only to the server that it is for.
        own_key = os.environ.get("OBSERVER_API_KEY") or config.base_url not in (None, url)
        key_variable = "OBSERVER_API_KEY" if own_key else "OPENAI_API_KEY"
        own = replace(config, model=name, base_url=url, observer_base_url=None, reasoning_effort=None)
        try:
            return load(own, replace(self.env_config, observer=None), key_variable)
        except InputError as error:
            raise InputError(f"observer: {error}\nAn observer on a server needs --observer_base_url.") from error


def load(config: ModelConfig, env_config: EnvConfig, key_variable: str = "OPENAI_API_KEY") -> BasePolicy:
    """torch is imported only for a local model, and openai only for one on a server."""
    if config.base_url:
        from .api import ApiPolicy

        return ApiPolicy(config, env_config, key_variable)
    from .loading import load_model
    from .local import LocalPolicy

    network, processor = load_model(config)
    if hasattr(network, "peft_config"):
        network = network.merge_and_unload()
    return LocalPolicy(network.requires_grad_(False), processor, config, env_config)
