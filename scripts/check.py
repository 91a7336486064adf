"""`foveate check`: is the fast path right on this model and this device?"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from ..env import EnvConfig
from ..errors import InputError
from ..policy import ModelConfig, load_policy
from ..process import rank_and_ranks
from ..progress import working
from ..settings import Settings
from .arguments import parse


@dataclass(frozen=True, kw_only=True)
class Check(Settings):
    train_vision: bool = False
    """Compare the vision tower's gradients too."""


def main(argv: Sequence[str]) -> None:
    model, env, options = parse("foveate check", [ModelConfig, EnvConfig, Check], argv)

    from ..policy.check import ADVICE, check
    from ..policy.local import LocalPolicy

    policy = load_policy(model, env)
    if not isinstance(policy, LocalPolicy):
        raise InputError("only a model on this machine has a fast path to check; drop base_url")
    with working("Checking"):
        report = check(policy, options.train_vision)
    rank, _ = rank_and_ranks()
    print(json.dumps({"rank": rank, **report}, indent=2))
    if report["failed"]:
        failed = ", ".join(report["failed"])
        raise InputError(f"the fast path differs from plain transformers in {failed}; do not train like this. {ADVICE}")
    if report["unanswered"]:
        raise InputError(
            f"the model did not answer a sample question, so `ask` would fail too: {report['unanswered'][0]}. "
            "If the reply was cut short, raise max_new_tokens"
        )
