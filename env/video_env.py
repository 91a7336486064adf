"""The Gymnasium environment: one question an episode, one reply a step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium

from ..errors import InputError
from ..plugins import look_up
from ..video.reader import open_video
from .budget import Budget
from .config import EnvConfig
from .memory import MEMORIES, read_subjects
from .observation import EstimatedCost, Look, Observation, ObservationSpace, TokenCost
from .observer import Observer, ObserverCalls, consult, finish
from .prompts import Prompter
from .protocol import Action, Answer, Call, Invalid, parse_reply
from .question import Question
from .state import State, Timeline
from .tools import TOOLS

_REPLIES = gymnasium.spaces.Text(max_length=1 << 16, min_length=0, charset="".join(map(chr, range(32, 127))) + "\n")
Step = tuple[Observation, float, bool, bool, dict[str, Any]]


class VideoEnv(gymnasium.Env[Observation, str]):
    """A policy reads a few frames, then asks for more or answers.

    An action is the policy's reply; any string is accepted. The reward is 1 for a right answer and otherwise 0. An
    episode is terminated by an answer, or by any reply in a turn that demands one. It is never truncated: its limits
    are part of the task. `info["action"]` holds the reply as it was understood: an `Answer`, a `Call` or an `Invalid`.

    `reset` draws a question at random, or takes `options={"index": i}`.

    If the config names an observer, `reset` and `step` call `observer`. `reset_async` and `step_async` do the same
    work but yield the observer's prompts, so that those of many episodes can be answered together.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        config: EnvConfig | None = None,
        cost: TokenCost | None = None,
        observer: Observer | None = None,
    ) -> None:
        if not questions:
            raise InputError("the environment needs at least one question")
        self.questions, self.observer = questions, observer
        self.config = config = config or EnvConfig()
        self.cost = cost or EstimatedCost(config.max_pixels)
        self.tools = {name: look_up(TOOLS, "tools", name)(config) for name in config.tools}
        for key, tool in self.tools.items():
            if key != (called := getattr(tool, "name", tool.tag)):
                raise InputError(f"the tool under TOOLS[{key!r}] is called as {called!r}; use one name for both")
        self.memory = look_up(MEMORIES, "memory", config.memory)
        self.prompter = Prompter(config, list(self.tools.values()), self.memory)
        self.budget = Budget(self.prompter, self.cost)
        self.observation_space = ObservationSpace()
        self.action_space = _REPLIES
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        index = options["index"] if options and "index" in options else self.np_random.integers(len(self.questions))
        return finish(self.reset_async(int(index)), self.observer), {"question_id": self.question.id}

    def step(self, action: str) -> Step:
        return finish(self.step_async(action), self.observer)

    def reset_async(self, index: int) -> ObserverCalls[Observation]:
        self.question = self.questions[index]
        video = open_video(self.question.video_path, self.config.decoder)
        count = self.config.frames_per_turn
        duration_s = min(video.duration_s, self.question.usable_duration_s or video.duration_s)
        timeline = Timeline(video, duration_s, max(self.config.fps, count / duration_s))
        first = Look(tuple(timeline.uniform(count)))
        self.state = State(timeline=timeline).showing([first])
        if (spent := self.budget.spent(self.question, self.state)) > self.config.max_tokens:
            raise InputError(
                f"question {self.question.id}: its first prompt needs {spent} tokens and max_tokens is "
                f"{self.config.max_tokens}; raise that, or lower frames_per_turn or max_pixels"
            )
        if count and self.config.observer:
            yield from consult([first], self.question, self.state, self.prompter)
        self._running = True
        return self._observe()

    def step_async(self, action: str) -> ObserverCalls[Step]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
        forced = not self.state.affordable
        outcome: Action = parse_reply(action, self.question.options)
        if isinstance(outcome, Answer) and self.config.cite and outcome.interval is None:
            outcome = Invalid("bad_interval", "After your answer, give the interval that shows it.")
        elif isinstance(outcome, Call):
            outcome = Invalid("no_answer", "You had to answer.") if forced else (yield from self._call(outcome))
        self.state.feedback = outcome.feedback if isinstance(outcome, Invalid) else ""
        self.state.turns += 1

        self._running = not (forced or isinstance(outcome, Answer))
        reward = float(isinstance(outcome, Answer) and self.question.is_correct(outcome.text))
        return self._observe(), reward, not self._running, False, {"action": outcome}

    def memory_observation(self) -> Observation | None:
        """The question and the memory with no frames, as summary adequacy asks it; None if the memory is empty."""
        state = replace(self.state, shown=[], report="", feedback="", affordable=0)
        return self.prompter.observation(self.question, state) if state.memory or state.subjects else None

    @property
    def notes(self) -> str:
        """The summary and the subject table. A history is left out, as it only repeats the turns."""
        return "\n".join(filter(None, (self.memory.form and self.state.memory, self.state.subjects)))

    def _call(self, call: Call) -> ObserverCalls[Call | Invalid]:
        """Carry out a call. An invalid one changes nothing, so the policy sees the same frames again."""
        tool = self.tools.get(call.tool)
        if tool is None or tool.tag != call.tag:
            return Invalid("malformed", f"Your action must be one of: {', '.join([*self.tools, 'answer'])}.")
        memory = self.memory.after(call, self.state)
        if isinstance(memory, Invalid):
            return memory
        looks = tool.run(call.argument, self.state)
        if isinstance(looks, Invalid):
            return looks
        state = replace(self.state.showing(looks), memory=memory)
        if self.config.observer:
            yield from consult(looks, self.question, state, self.prompter)
        else:
            state.subjects = (self.config.subject_table and read_subjects(call.subjects)) or state.subjects
            # Subtitles and crops have a price that is known only now.
            if self.budget.spent(self.question, state) > self.config.max_tokens:
                return Invalid("over_budget", "These frames cost more tokens than are left. Ask for fewer, or answer.")
        self.state = state
        return call

    def _observe(self) -> Observation:
        self.state.affordable = self.budget.affordable(self.question, self.state) if self._running else 0
        return self.prompter.observation(self.question, self.state)
