"""EAGER's terms as pure functions of a finished trajectory. `docs/method.md` has the equations and the departures."""

import math
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from ..env import Question
from ..errors import InputError
from ..plugins import look_up
from ..policy import Trajectory
from ..settings import Count, NonNegative, Positive, Settings
from .values import is_finite_number, is_one_for_each_turn

REWARDS: dict[str, Callable[[Trajectory], float | Sequence[float]]] = {}
"""Users' own terms, which `reward_funcs` names. Each gives a number, or one for each turn."""
_BUILT_IN = ("gain", "summary", "stop", "format", "grounding")


@dataclass(frozen=True, kw_only=True)
class RewardConfig(Settings):
    """The weights and the options of the reward. With the defaults, three things hold:

    - A right answer beats a wrong one. Within four turns a right answer earns at least 0.97, which is 1 discounted
      three times. A wrong one earns at most 0.15, the sum of the gain, summary and format weights.
    - Stalling before a right answer does not pay. One more turn can earn at most 0.05, from gain and summary, and it
      loses more than that, through `stop_beta` and the discount.
    - Lowering the margin to raise it again does not pay, because only a rise above the best margin so far counts.

    `docs/ablations.md` shows what a higher price on turns does.
    """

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
        weights = self.reward_weights
        has_one_each = len(weights) == len(self.reward_funcs)
        if weights and not (has_one_each and all(map(math.isfinite, weights))):
            raise InputError(f"reward_weights needs one finite number for each of reward_funcs, got {list(weights)}")

    @property
    def needs_probes(self) -> bool:
        """Whether any term may read the answers' log-probabilities, which cost an extra forward pass."""
        return bool(self.gain_weight or self.summary_weight or self.reward_funcs)


@dataclass(frozen=True)
class Reward:
    total: float
    """The weighted, discounted sum."""
    terms: dict[str, float]
    """Each term's sum over the turns, before weight and discount."""
    by_turn: list[float]
    """The part of `total` that is paid in each turn."""


def margin(logprobs: Sequence[float], question: Question, temperature: float = 1.0) -> float:
    """Return the log-probability of the right option minus that of the likeliest wrong one.

    An open-ended question has no wrong options, so its margin is the log-likelihood of its references.
    """
    if not question.options:
        return float(np.logaddexp.reduce(logprobs)) / temperature
    right = [logprob for letter, logprob in zip(question.letters, logprobs) if letter in question.references]
    wrong = [logprob for letter, logprob in zip(question.letters, logprobs) if letter not in question.references]
    if not right or not wrong:
        return 0.0
    return (max(right) - max(wrong)) / temperature


def margins(trajectory: Trajectory, temperature: float = 1.0) -> list[float]:
    """Return each turn's margin. The list is empty if the episode was not probed or its label is hidden."""
    if trajectory.question.answer is None:
        return []
    values = []
    for turn in trajectory.turns:
        logprobs = turn.completion.option_logprobs
        if not logprobs:
            return []
        values.append(margin(logprobs, trajectory.question, temperature))
    return values


def confidence_gain(trajectory: Trajectory, config: RewardConfig) -> list[float]:
    """For each turn, return how far the frames that it asked for raised the margin."""
    turn_margins = margins(trajectory, config.margin_temperature)
    gains = [0.0] * len(trajectory.turns)
    # The frames that turn t asks for are seen in turn t + 1, so the last turn has no gain.
    for t in range(len(turn_margins) - 1):
        if trajectory.turns[t].valid:
            # Against the previous margin alone, a policy could earn by lowering it first.
            to_beat = max(turn_margins[: t + 1]) if config.gain_over == "best" else turn_margins[t]
            gains[t] = max(turn_margins[t + 1] - to_beat, 0.0)
        if config.gain_cap is not None:
            left_under_cap = config.gain_cap - sum(gains[:t])
            gains[t] = min(gains[t], left_under_cap)
    return gains


def summary_adequacy(trajectory: Trajectory) -> float:
    """Return 1 if the last summary alone makes the right answer the likeliest, and otherwise 0."""
    question = trajectory.question
    logprobs = trajectory.summary_logprobs
    if not logprobs or question.answer is None:
        return 0.0
    # An open-ended answer is sure to be the likeliest one if its probability is above one half.
    threshold = 0.0 if question.options else math.log(0.5)
    return 1.0 if margin(logprobs, question) > threshold else 0.0


def early_stop(trajectory: Trajectory, config: RewardConfig, max_turns: int) -> float:
    """Return 1 for a right answer, plus a bonus for each turn saved."""
    # Paying for speed alone would teach the policy to guess.
    if not trajectory.correct:
        return 0.0
    stop_turn = config.stop_turn or max_turns
    turns_saved = stop_turn - len(trajectory.turns)
    if turns_saved < 0:
        return config.late_reward
    return 1 + config.stop_beta * turns_saved


def valid_format(trajectory: Trajectory) -> float:
    """Return 1 if every reply was valid. It is paid once an episode, because paying each turn would reward stalling."""
    return 1.0 if all(turn.valid for turn in trajectory.turns) else 0.0


def grounding(trajectory: Trajectory) -> float:
    """Return the IoU of a right answer's cited interval with the evidence."""
    if not trajectory.correct:
        return 0.0
    # NExT-GQA's IoP is not used, because citing a single instant would earn all of it.
    iou, _iop = trajectory.question.overlap(trajectory.interval)
    return iou


def in_last_turn(value: float, trajectory: Trajectory) -> list[float]:
    earlier_turns = [0.0] * (len(trajectory.turns) - 1)
    return [*earlier_turns, value]


def own_term(trajectory: Trajectory, name: str) -> list[float]:
    """Call the user's reward function of that name, and return its value in each turn."""
    reward_function = look_up(REWARDS, "reward_funcs", name)
    try:
        value = reward_function(trajectory)
    except Exception as error:  # The user's code may raise anything, and one question must not end a run.
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"reward {name} raised {type(error).__name__} on question {trajectory.question.id}, "
            f"at {place.filename}:{place.lineno}: {error}"
        ) from error
    if is_finite_number(value):
        return in_last_turn(float(value), trajectory)
    if is_one_for_each_turn(value, trajectory):
        return [float(each) for each in value]
    raise InputError(
        f"reward {name} gave {value!r} on question {trajectory.question.id}; return a finite number, or a list with "
        f"one for each of the episode's {len(trajectory.turns)} turns"
    )


class _Term(NamedTuple):
    weight: float
    values: list[float]
    """The term's value in each turn."""


def eager_reward(trajectory: Trajectory, config: RewardConfig, max_turns: int) -> Reward:
    """Weight each term, discount it by the turn in which it is paid, and add them up."""
    terms = {
        "gain": _Term(config.gain_weight, confidence_gain(trajectory, config)),
        "summary": _Term(config.summary_weight, in_last_turn(summary_adequacy(trajectory), trajectory)),
        "stop": _Term(config.stop_weight, in_last_turn(early_stop(trajectory, config, max_turns), trajectory)),
        "format": _Term(config.format_weight, in_last_turn(valid_format(trajectory), trajectory)),
    }
    if config.grounding_weight:
        terms["grounding"] = _Term(config.grounding_weight, in_last_turn(grounding(trajectory), trajectory))
    own_weights = config.reward_weights or [1.0] * len(config.reward_funcs)
    for name, weight in zip(config.reward_funcs, own_weights):
        terms[name] = _Term(weight, own_term(trajectory, name))

    discounted = []  # [terms, turns]
    for term in terms.values():
        discounted.append([term.weight * config.gamma**turn * value for turn, value in enumerate(term.values)])
    return Reward(
        total=sum(value for values in discounted for value in values),
        terms={name: sum(term.values) for name, term in terms.items()},
        by_turn=[sum(values) for values in zip(*discounted)],
    )
