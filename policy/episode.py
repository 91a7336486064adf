"""The one episode loop. It serves `ask`, `eval`, `distill` and GRPO, whatever the policy is."""

import hashlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

from ..env import Answer, EnvConfig, Invalid, Observation, Question, TokenCost, VideoEnv, VideoError
from ..env.observer import Consulting, T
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
    for_observer: bool = False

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
    """The frames in this turn's prompt, or those that the observer reported on."""
    frame_regions: Sequence[tuple[int, int, int, int] | None] = ()
    """For each of them, the box that it was cropped to, if any."""
    observer_replies: tuple[str, ...] = ()
    """What the observer wrote for this turn's prompt: a report on each look, then the subject table."""
    completion: Completion
    outcome: str
    """`answer`, a tool's name, or the reason why the reply was invalid."""
    valid: bool
    memory: str
    """The summary and the subject table that the next turn is told."""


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
    tokens: Counter[str] = field(default_factory=Counter)
    """Under `prompt`, `reply`, `observer_prompt` and `observer_reply`; failed attempts count, and probes do not."""
    error: str | None = None
    """Why the episode could not be finished. That is our failure or the data's, and not a wrong answer."""
    server_failed: bool = False
    """Whether that error is a server's, and not the video's."""

    @property
    def correct(self) -> bool:
        return self.question.is_correct(self.answer)


class ServerError(Exception):
    """A server gave no usable reply, even when it was asked again. The attempts may have cost tokens."""

    def __init__(self, message: str, prompt_tokens: int = 0, reply_tokens: int = 0) -> None:
        super().__init__(message)
        self.prompt_tokens, self.reply_tokens = prompt_tokens, reply_tokens


Result = Completion | VideoError | ServerError
Asking = Generator[list[Request], Sequence[Result], T]
"""Work that yields requests which do not depend on each other, and receives their results."""
Episode = Asking[Trajectory]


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
    """One episode, as a coroutine that yields requests and receives their results."""
    question = env.questions[0]
    trajectory = Trajectory(question=question, episode=episode)
    models = _Models(trajectory, sampling, step, probe and bool(question.options))
    try:
        observation, reports = yield from models.observed(env.starting(0))
        trajectory.duration_s, done = env.state.timeline.duration_s, False
        while not done:
            [completion] = yield from models.ask([observation])
            times, trajectory.frames = [frame.time_s for frame in env.state.shown], len(env.state.seen)
            regions = [frame.region for frame in env.state.shown]
            (observation, _, done, _, info), following = yield from models.observed(env.stepping(completion.text))
            action = info["action"]
            valid = not isinstance(action, Invalid)
            outcome = "answer" if isinstance(action, Answer) else action.tool if valid else action.reason
            turn = partial(Turn, frame_times_s=times, observer_replies=reports, completion=completion)
            trajectory.turns.append(turn(frame_regions=regions, outcome=outcome, valid=valid, memory=env.notes))
            trajectory.answer, reports = action.text if isinstance(action, Answer) else None, following
        if models.probe and (remembered := env.memory_observation()):
            [probed] = yield from models.ask([replace(remembered, max_new_tokens=0)])
            trajectory.summary_logprobs = probed.option_logprobs
    except (VideoError, ServerError) as error:
        trajectory.error, trajectory.answer = str(error), None
        trajectory.server_failed = isinstance(error, ServerError)
    return trajectory


@dataclass(frozen=True)
class _Models:
    """An episode's way to the policy and the observer."""

    trajectory: Trajectory
    sampling: SamplingConfig
    step: int
    probe: bool

    def ask(self, observations: Sequence[Observation], *, observer: bool = False) -> Asking[list[Completion]]:
        trajectory = self.trajectory
        request = partial(
            Request,
            # The observer is part of the environment: were it random, a group's rewards would differ by luck.
            sampling=replace(self.sampling, temperature=0) if observer else self.sampling,
            probe=self.probe and not observer,
            for_observer=observer,
            step=self.step,
            question_id=trajectory.question.id,
            episode=trajectory.episode,
            turn=len(trajectory.turns),
        )
        results = yield [request(observation=each, max_new_tokens=each.max_new_tokens) for each in observations]
        role = "observer_" * observer
        for result in results:
            if observations[0].max_new_tokens and not isinstance(result, VideoError):
                trajectory.tokens.update({f"{role}prompt": result.prompt_tokens, f"{role}reply": result.reply_tokens})
        if failure := next((result for result in results if isinstance(result, Exception)), None):
            raise failure
        return [result for result in results if isinstance(result, Completion)]

    def observed(self, work: Consulting[T]) -> Asking[tuple[T, tuple[str, ...]]]:
        """Do the environment's work, and return its result with all that the observer replied."""
        replies: list[str] = []
        try:
            prompts = next(work)
            while True:
                texts = [completion.text for completion in (yield from self.ask(prompts, observer=True))]
                replies += texts
                prompts = work.send(texts)
        except StopIteration as end:
            return end.value, tuple(replies)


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
        for question in announced(policy, questions):
            for episode in range(episodes):
                env = VideoEnv([question], policy.env_config, policy.cost)
                yield play(env, episode, sampling or SamplingConfig(), step, probe)

    return policy.run(start())


def announced(policy: Policy, questions: Sequence[Question]) -> Iterator[Question]:
    """The questions, of which the policy hears ahead of time."""
    for index, question in enumerate(questions):
        if index % 64 == 0:
            policy.prepare(questions[index + 64 * bool(index) : index + 128])
        yield question
