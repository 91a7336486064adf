"""EAGER's terms as pure functions of a finished trajectory. `docs/method.md` has the equations and the departures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from numbers import Real
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ..env import Question
from ..errors import InputError
from ..plugins import look_up
from ..policy import Trajectory
from ..settings import Count, NonNegative, Positive, Settings

REWARDS: dict[str, Callable[[Trajectory], float]] = {}
"""Users' own terms, which `reward_funcs` names."""
_BUILT_IN = ("gain", "summary", "stop", "format", "grounding")


@dataclass(frozen=True, kw_only=True)
class RewardConfig(Settings):
    """The defaults keep two orders. A right answer earns at least 1, and a wrong one at most 0.15. One more turn costs
    over 0.05, and can earn at most that. `docs/ablations.md` shows what a higher price on turns does."""

    gain_weight: NonNegative = 0.04
    """Weight of confidence gain."""
    summary_weight: NonNegative = 0.01
    """Weight of summary adequacy."""
    stop_weight: NonNegative = 1.0
    """Weight of early stop, the term that pays for a right answer."""
    format_weight: NonNegative = 0.1
    """Weight of an episode whose replies are all valid."""
    grounding_weight: NonNegative = 0.0
    """Weight of a right answer's IoU between its cited interval and the evidence. Needs cite."""
    reward_funcs: tuple[str, ...] = ()
    """Further terms, by their names in your plugins."""
    reward_weights: tuple[float, ...] = ()
    """One for each of reward_funcs. Default: 1 each."""
    gain_cap: NonNegative | None = 1.0
    """Most confidence gain that an episode can earn, before its weight; null for no cap."""
    gain_over: Literal["best", "previous"] = "best"
    """The margin that a turn must beat: the best so far, or the previous one as in the paper."""
    stop_beta: NonNegative = 0.05
    """Bonus for each turn by which a right answer precedes stop_turn."""
    stop_turn: Count | None = None
    """The paper's T_stop. Default: max_turns."""
    late_reward: NonNegative = 1.0
    """Early stop's value for a right answer after stop_turn."""
    gamma: Annotated[float, Field(gt=0, le=1)] = 0.99
    """Discount per turn."""
    margin_temperature: Positive = 1.0
    """Calibration temperature of the options' logits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.reward_funcs:
            if name in _BUILT_IN or self.reward_funcs.count(name) > 1:
                raise InputError(f"reward_funcs: there is already a term called {name!r}; rename or remove one")
        given = self.reward_weights
        if given and (len(given) != len(self.reward_funcs) or not all(map(math.isfinite, given))):
            raise InputError(f"reward_weights needs one finite number for each of reward_funcs, got {list(given)}")

    @property
    def needs_probes(self) -> bool:
        return bool(self.gain_weight or self.summary_weight or self.reward_funcs)


@dataclass(frozen=True)
class Reward:
    total: float
    """The weighted, discounted sum."""
    terms: dict[str, float]
    """Each term's sum over the turns, before weight and discount."""


def margin(logprobs: Sequence[float], question: Question, temperature: float = 1.0) -> float:
    """log p(y*) - max log p(y) over the wrong options. With no options, the log-likelihood of the references."""
    if not question.options:
        return float(np.logaddexp.reduce(logprobs)) / temperature
    right = [logprob for letter, logprob in zip(question.letters, logprobs) if letter in question.references]
    wrong = [logprob for letter, logprob in zip(question.letters, logprobs) if letter not in question.references]
    return (max(right) - max(wrong)) / temperature if right and wrong else 0.0


def margins(trajectory: Trajectory, temperature: float = 1.0) -> list[float]:
    """Each turn's margin; empty if the episode was not probed or its label is hidden."""
    probed = [turn.completion.option_logprobs for turn in trajectory.turns]
    if trajectory.question.answer is None or not all(probed):
        return []
    return [margin(logprobs, trajectory.question, temperature) for logprobs in probed if logprobs]


def confidence_gain(trajectory: Trajectory, config: RewardConfig) -> list[float]:
    """For each turn, how far the frames that it asked for raised the margin."""
    values = margins(trajectory, config.margin_temperature)
    gains = [0.0] * len(trajectory.turns)
    for t, turn in enumerate(trajectory.turns[: max(len(values) - 1, 0)]):
        if turn.valid:
            # Against the previous margin alone, a policy could earn by lowering it first.
            gains[t] = max(values[t + 1] - (max(values[: t + 1]) if config.gain_over == "best" else values[t]), 0.0)
        if config.gain_cap is not None:
            gains[t] = min(gains[t], config.gain_cap - sum(gains[:t]))
    return gains


def summary_adequacy(trajectory: Trajectory) -> float:
    """1 if the last summary alone makes the right answer the likeliest, which free text surely is above one half."""
    question, logprobs = trajectory.question, trajectory.summary_logprobs
    if not logprobs or question.answer is None:
        return 0.0
    return float(margin(logprobs, question) > (0 if question.options else math.log(0.5)))


def early_stop(trajectory: Trajectory, config: RewardConfig, max_turns: int) -> float:
    """1 for a right answer, plus a bonus for each turn saved. Paying for speed alone would teach guessing."""
    saved = (config.stop_turn or max_turns) - len(trajectory.turns)
    return trajectory.correct * (1 + config.stop_beta * saved if saved >= 0 else config.late_reward)


def valid_format(trajectory: Trajectory) -> float:
    """Paid once an episode: paid per turn, it would reward stalling."""
    return float(all(turn.valid for turn in trajectory.turns))


def grounding(trajectory: Trajectory) -> float:
    """IoU, and not NExT-GQA's IoP, which a single instant satisfies."""
    return trajectory.correct * trajectory.question.overlap(trajectory.interval)[0]


def own_term(trajectory: Trajectory, name: str) -> float:
    value = look_up(REWARDS, "reward_funcs", name)(trajectory)
    if not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
        raise InputError(f"reward {name} gave {value!r} on question {trajectory.question.id}; return a finite number")
    return float(value)


def eager_reward(trajectory: Trajectory, config: RewardConfig, max_turns: int) -> Reward:
    at_end = {
        "summary": (config.summary_weight, summary_adequacy(trajectory)),
        "stop": (config.stop_weight, early_stop(trajectory, config, max_turns)),
        "format": (config.format_weight, valid_format(trajectory)),
    }
    if config.grounding_weight:
        at_end["grounding"] = config.grounding_weight, grounding(trajectory)
    for name, weight in zip(config.reward_funcs, config.reward_weights or repeat(1.0)):
        at_end[name] = weight, own_term(trajectory, name)
    before_end = [0.0] * (len(trajectory.turns) - 1)
    weighted = {"gain": (config.gain_weight, confidence_gain(trajectory, config))}
    weighted |= {name: (weight, [*before_end, value]) for name, (weight, value) in at_end.items()}
    total = sum(w * config.gamma**t * value for w, values in weighted.values() for t, value in enumerate(values))
    return Reward(total, {name: sum(values) for name, (_, values) in weighted.items()})
