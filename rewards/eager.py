"""EAGER's terms as pure functions of a finished trajectory. `docs/method.md` has the equations and the departures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..env.errors import InputError, require_at_least
from ..policy import Trajectory


@dataclass(frozen=True, kw_only=True)
class RewardConfig:
    """The defaults keep two orders. A right answer earns at least 1, and a wrong one at most 0.25. One more turn costs
    0.2, and can earn at most 0.15."""

    gain_weight: float = 0.1
    """Weight of confidence gain."""
    summary_weight: float = 0.05
    """Weight of summary adequacy."""
    stop_weight: float = 1.0
    """Weight of early stop, the term that pays for a right answer."""
    format_weight: float = 0.1
    """Weight of an episode whose replies are all valid."""
    gain_cap: float | None = 1.0
    """Most confidence gain that an episode can earn, before its weight; null for no cap."""
    gain_over: Literal["best", "previous"] = "best"
    """The margin that a turn must beat: the best so far, or the previous one as in the paper."""
    stop_beta: float = 0.2
    """Bonus for each turn by which a right answer precedes stop_turn."""
    stop_turn: int | None = None
    """The paper's T_stop. Default: max_turns."""
    late_reward: float = 1.0
    """Early stop's value for a right answer after stop_turn."""
    gamma: float = 0.99
    """Discount per turn."""
    margin_temperature: float = 1.0
    """Calibration temperature of the options' logits."""

    def __post_init__(self) -> None:
        weights = ("gain_weight", "summary_weight", "stop_weight", "format_weight")
        require_at_least(self, 0, *weights, "gain_cap", "stop_beta", "late_reward")
        require_at_least(self, 0, "gamma", "margin_temperature", "stop_turn", strictly=True)
        if self.gamma > 1:
            raise InputError(f"gamma must be at most 1, got {self.gamma}")

    @property
    def needs_probes(self) -> bool:
        return bool(self.gain_weight or self.summary_weight)


@dataclass(frozen=True)
class Reward:
    total: float
    """The weighted, discounted sum."""
    terms: dict[str, float]
    """Each term's sum over the turns, before weight and discount."""


def margin(option_logprobs: Sequence[float], right: int, temperature: float = 1.0) -> float:
    """log p(y*) - max log p(y) over the other options. The softmax's normalizer cancels."""
    best_other = max(logprob for index, logprob in enumerate(option_logprobs) if index != right)
    return (option_logprobs[right] - best_other) / temperature


def margins(trajectory: Trajectory, temperature: float = 1.0) -> list[float]:
    """Each turn's margin; empty if the episode was not probed or its label is hidden."""
    question = trajectory.question
    probed = [turn.completion.option_logprobs for turn in trajectory.turns]
    if question.answer is None or not all(probed):
        return []
    return [margin(logprobs, question.letters.index(question.answer), temperature) for logprobs in probed if logprobs]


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
    """1 if the last summary alone makes the right option the likeliest."""
    question, logprobs = trajectory.question, trajectory.summary_logprobs
    if not logprobs or question.answer is None:
        return 0.0
    return float(margin(logprobs, question.letters.index(question.answer)) > 0)


def early_stop(trajectory: Trajectory, config: RewardConfig, max_turns: int) -> float:
    """1 for a right answer, plus a bonus for each turn saved. Paying for speed alone would teach guessing."""
    saved = (config.stop_turn or max_turns) - len(trajectory.turns)
    return trajectory.correct * (1 + config.stop_beta * saved if saved >= 0 else config.late_reward)


def valid_format(trajectory: Trajectory) -> float:
    """Paid once an episode: paid per turn, it would reward stalling."""
    return float(all(turn.valid for turn in trajectory.turns))


def eager_reward(trajectory: Trajectory, config: RewardConfig, max_turns: int) -> Reward:
    before_end = [0.0] * (len(trajectory.turns) - 1)
    weighted = {
        "gain": (config.gain_weight, confidence_gain(trajectory, config)),
        "summary": (config.summary_weight, [*before_end, summary_adequacy(trajectory)]),
        "stop": (config.stop_weight, [*before_end, early_stop(trajectory, config, max_turns)]),
        "format": (config.format_weight, [*before_end, valid_format(trajectory)]),
    }
    total = sum(w * config.gamma**t * value for w, values in weighted.values() for t, value in enumerate(values))
    return Reward(total, {name: sum(values) for name, (_, values) in weighted.items()})
