"""The one episode loop. It serves `ask`, `eval`, `distill` and GRPO, whatever the policy is."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from ..env import Answer, EnvConfig, Invalid, Observation, Question, TokenCost, VideoEnv, VideoError
from ..env.observer import ObserverCalls, T
from ..env.protocol import read_free_form
from .config import SamplingConfig
from .judge import judge_prompt, read_verdict
from .trajectory import Completion, Request, Result, Role, ServerError, Trajectory, Turn

ModelCalls = Generator[list[Request], Sequence[Result], T]
"""Work that yields requests which do not depend on each other, and receives their results."""
Episode = ModelCalls[Trajectory]


class Policy(Protocol):
    env_config: EnvConfig

    @property
    def cost(self) -> TokenCost: ...

    @property
    def judge(self) -> object:
        """None, unless `run` answers requests for a judge."""
        ...

    def prefetch(self, questions: Sequence[Question]) -> None:
        """A hint that these questions come next."""
        ...

    def run(self, episodes: Iterable[Episode]) -> Iterator[Trajectory]:
        """Answer the episodes' requests, and yield each trajectory as it ends."""
        ...


def play(
    policy: Policy,
    question: Question,
    episode: int,
    sampling: SamplingConfig,
    *,
    step: int = 0,
    probe: bool = False,
    lenient: bool = False,
) -> Episode:
    """One episode, as a coroutine that yields requests and receives their results. See `roll_out`."""
    env = VideoEnv([question], policy.env_config, policy.cost)
    trajectory = Trajectory(question=question, episode=episode)
    models = _Models(trajectory, sampling, step, (tuple(question.letters) or question.references) if probe else ())
    try:
        observation, reports = yield from models.observed(env.reset_async(0))
        trajectory.duration_s, done = env.state.timeline.duration_s, False
        while not done:
            [completion] = yield from models.ask([observation])
            times, trajectory.frames = [frame.time_s for frame in env.state.shown], len(env.state.seen)
            regions = [frame.region for frame in env.state.shown]
            (observation, _, done, _, info), following = yield from models.observed(env.step_async(completion.text))
            action = info["action"]
            valid = not isinstance(action, Invalid)
            outcome = "answer" if isinstance(action, Answer) else action.tool if valid else action.reason
            turn = partial(Turn, frame_times_s=times, observer_replies=reports, completion=completion)
            trajectory.turns.append(turn(frame_regions=regions, outcome=outcome, valid=valid, memory=env.notes))
            reports = following
            if isinstance(action, Answer):
                trajectory.answer, trajectory.interval = action.text, action.interval
        if lenient and trajectory.answer is None:
            trajectory.answer = read_free_form(trajectory.turns[-1].completion.text, question.options)
            trajectory.free_form = trajectory.answer is not None
        if policy.judge and trajectory.answer and question.references and not (question.options or trajectory.correct):
            trajectory.judged = yield from models.verdict(trajectory.answer)
        if models.probes and (remembered := env.memory_observation()):
            [probed] = yield from models.ask([replace(remembered, max_new_tokens=0)])
            trajectory.summary_logprobs = probed.option_logprobs
    except (VideoError, ServerError) as error:
        trajectory.error, trajectory.free_form = str(error), False
        trajectory.answer = trajectory.interval = trajectory.judged = None
        trajectory.server_failed = isinstance(error, ServerError)
    return trajectory


@dataclass(frozen=True)
class _Models:
    """An episode's way to the policy, the observer and the judge."""

    trajectory: Trajectory
    sampling: SamplingConfig
    step: int
    probes: tuple[str, ...]

    def ask(self, observations: Sequence[Observation], role: Role = "policy") -> ModelCalls[list[Completion]]:
        trajectory = self.trajectory
        request = partial(
            Request,
            # Observer and judge are part of the environment: were they random, a group's rewards would differ by luck.
            sampling=self.sampling if role == "policy" else SamplingConfig(seed=self.sampling.seed),
            probes=self.probes if role == "policy" else (),
            role=role,
            step=self.step,
            question_id=trajectory.question.id,
            episode=trajectory.episode,
            turn=len(trajectory.turns),
        )
        results = yield [request(observation=each, max_new_tokens=each.max_new_tokens) for each in observations]
        whose = "" if role == "policy" else f"{role}_"
        for result in results:
            if observations[0].max_new_tokens and not isinstance(result, VideoError):
                trajectory.tokens[f"{whose}prompt"] += result.prompt_tokens
                trajectory.tokens[f"{whose}reply"] += result.reply_tokens
        if failure := next((result for result in results if isinstance(result, Exception)), None):
            raise failure
        return [result for result in results if isinstance(result, Completion)]

    def verdict(self, answer: str) -> ModelCalls[bool]:
        [completion] = yield from self.ask([judge_prompt(self.trajectory.question, answer)], "judge")
        if (verdict := read_verdict(completion.text)) is None:
            raise ServerError(f"the judge said neither yes nor no, but {completion.text[:200]!r}; choose another judge")
        return verdict

    def observed(self, work: ObserverCalls[T]) -> ModelCalls[tuple[T, tuple[str, ...]]]:
        """Do the environment's work, and return its result with all that the observer replied."""
        replies: list[str] = []
        try:
            prompts = next(work)
            while True:
                texts = [completion.text for completion in (yield from self.ask(prompts, "observer"))]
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
    lenient: bool = False,
) -> Iterator[Trajectory]:
    """Play `episodes` episodes of each question. Trajectories come in the order in which they end.

    Args:
        probe: Record the log-probabilities that EAGER needs.
        lenient: A last reply that breaks the protocol stays invalid, but the answer in it counts.
    """
    start = partial(play, policy, sampling=sampling or SamplingConfig(), step=step, probe=probe, lenient=lenient)
    return policy.run(start(question, n) for question in with_prefetch(policy, questions) for n in range(episodes))


def with_prefetch(policy: Policy, questions: Sequence[Question]) -> Iterator[Question]:
    """The questions, of which the policy hears ahead of time."""
    for index, question in enumerate(questions):
        if index % 64 == 0:
            policy.prefetch(questions[index + 64 * bool(index) : index + 128])
        yield question
