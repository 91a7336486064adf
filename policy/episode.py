"""The one episode loop. It serves `ask`, `eval` and GRPO, whatever the policy is."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from ..env import Answer, EnvConfig, Invalid, Observation, Question, TokenCost, VideoEnv, VideoError
from .config import SamplingConfig

if TYPE_CHECKING:
    from .renderer import Example


@dataclass(frozen=True, kw_only=True)
class Request:
    observation: Observation
    max_new_tokens: int
    """0 asks for the probe alone."""
    sampling: SamplingConfig
    probe: bool
    """Whether to score each option as an immediate answer."""
    step: int
    question_id: str
    episode: int
    turn: int

    @property
    def seed(self) -> int:
        """62 bits that do not depend on the batch, the rank or the process."""
        name = repr((self.sampling.seed, self.step, self.question_id, self.episode, self.turn))
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 2


@dataclass(frozen=True, kw_only=True)
class Completion:
    text: str
    prompt_tokens: int
    reply_tokens: int
    option_logprobs: list[float] | None = None
    example: "Example | None" = None
    """The very tokens that were read and written, for training."""
    logprobs: Sequence[float] = ()


@dataclass(frozen=True, kw_only=True)
class Turn:
    frame_times_s: list[float]
    """The frames in this turn's prompt."""
    completion: Completion
    outcome: str
    """`answer`, a tool's tag, or the reason why the reply was invalid."""
    valid: bool
    memory: str
    """What the next turn is told."""


@dataclass(kw_only=True)
class Trajectory:
    question: Question
    episode: int = 0
    """Its number among the episodes of the question."""
    turns: list[Turn] = field(default_factory=list)
    answer: str | None = None
    frames: int = 0
    """Distinct frames shown."""
    duration_s: float | None = None
    """The length of video that the policy could look at."""
    summary_logprobs: list[float] | None = None
    """The options' log-probabilities given only the question and the last summary."""
    error: str | None = None
    """Why the episode could not be finished. That is our failure or the data's, and not a wrong answer."""

    @property
    def correct(self) -> bool:
        return self.question.is_correct(self.answer)


Episode = Generator[Request, Completion | VideoError, Trajectory]


class Policy(Protocol):
    env_config: EnvConfig

    @property
    def cost(self) -> TokenCost: ...

    def prepare(self, questions: Sequence[Question]) -> None:
        """A hint that these questions come next."""
        ...

    def run(self, episodes: Iterable[Episode]) -> Iterator[Trajectory]:
        """Answer the episodes' requests, and yield each trajectory as it ends."""
        ...


def play(env: VideoEnv, episode: int, sampling: SamplingConfig, step: int, probe: bool) -> Episode:
    """One episode, as a coroutine that yields requests and receives their completions."""
    question = env.questions[0]
    trajectory = Trajectory(question=question, episode=episode)
    probe = probe and bool(question.options)
    ask = partial(Request, sampling=sampling, probe=probe, step=step, question_id=question.id, episode=episode)

    def request(
        observation: Observation, max_new_tokens: int
    ) -> Generator[Request, Completion | VideoError, Completion]:
        result = yield ask(observation=observation, max_new_tokens=max_new_tokens, turn=len(trajectory.turns))
        if isinstance(result, VideoError):
            raise result
        return result

    try:
        observation, _ = env.reset(options={"index": 0})
        trajectory.duration_s = env.state.timeline.duration_s
        done = False
        while not done:
            completion = yield from request(observation, observation.max_new_tokens)
            times, trajectory.frames = [frame.time_s for frame in observation.frames], len(env.state.seen)
            observation, _, done, _, info = env.step(completion.text)
            action = info["action"]
            valid = not isinstance(action, Invalid)
            outcome = "answer" if isinstance(action, Answer) else action.tag if valid else action.reason
            trajectory.turns.append(
                Turn(frame_times_s=times, completion=completion, outcome=outcome, valid=valid, memory=env.state.memory)
            )
            trajectory.answer = action.text if isinstance(action, Answer) else None
        if probe and (remembered := env.memory_observation()):
            trajectory.summary_logprobs = (yield from request(remembered, 0)).option_logprobs
    except VideoError as error:
        trajectory.error, trajectory.answer = str(error), None
    return trajectory


def roll_out(
    policy: Policy,
    questions: Sequence[Question],
    sampling: SamplingConfig | None = None,
    *,
    episodes: int = 1,
    step: int = 0,
    probe: bool = False,
) -> Iterator[Trajectory]:
    """Play `episodes` episodes of each question. Trajectories come in the order in which they end."""

    def start() -> Iterator[Episode]:
        for index, question in enumerate(questions):
            if index % 64 == 0:
                policy.prepare(questions[index + 64 * bool(index) : index + 128])
            for episode in range(episodes):
                env = VideoEnv([question], policy.env_config, policy.cost)
                yield play(env, episode, sampling or SamplingConfig(), step, probe)

    return policy.run(start())


def run_in_rounds(
    complete: Callable[[list[Request]], Sequence[Completion | VideoError]], episodes: Iterable[Episode], batch_size: int
) -> Iterator[Trajectory]:
    """Answer all pending requests as one batch, again and again. An episode that ends makes room for a new one."""
    waiting = iter(episodes)
    pending: dict[Episode, Request] = {}

    def resume(episode: Episode, result: Any) -> Iterator[Trajectory]:
        try:
            pending[episode] = episode.send(result)
        except StopIteration as end:
            pending.pop(episode, None)
            yield end.value

    while True:
        while len(pending) < batch_size and (episode := next(waiting, None)):
            yield from resume(episode, None)
        if not pending:
            return
        for episode, result in list(zip(pending, complete(list(pending.values())))):
            yield from resume(episode, result)
