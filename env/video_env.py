"""The Gymnasium environment: one question an episode, one reply a step."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import gymnasium

from .config import EnvConfig
from .errors import InputError
from .memory import MEMORIES
from .observation import EstimatedCost, Frame, Observation, ObservationSpace, TokenCost
from .prompts import Prompter
from .protocol import Action, Answer, Call, Invalid, parse_reply
from .question import Question
from .state import State, Timeline
from .tools import TOOLS
from .video import Decoder, Video

_LABEL_TOKENS = 24
"""Bounds a frame's caption and its entry among the indices seen."""
_STATUS_TOKENS = 64
"""Bounds a prompt's feedback and the chat template's own tokens."""
_REPLIES = gymnasium.spaces.Text(max_length=1 << 16, min_length=0, charset="".join(map(chr, range(32, 127))) + "\n")


class VideoEnv(gymnasium.Env[Observation, str]):
    """A policy reads a few frames, then asks for more or answers.

    An action is the policy's reply; any string is accepted. The reward is 1 for a right answer and otherwise 0. An
    episode is terminated by an answer, or by any reply in a turn that demands one. It is never truncated: its limits
    are part of the task. `info["action"]` holds the reply as it was understood: an `Answer`, a `Call` or an `Invalid`.

    `reset` draws a question at random, or takes `options={"index": i}`.
    """

    def __init__(
        self, questions: Sequence[Question], config: EnvConfig | None = None, cost: TokenCost | None = None
    ) -> None:
        if not questions:
            raise InputError("the environment needs at least one question")
        self.questions = questions
        self.config = config = config or EnvConfig()
        self.cost = cost or EstimatedCost(config.max_pixels)
        self.tools = {tool.tag: tool for tool in (_lookup(TOOLS, "tools", name)(config) for name in config.tools)}
        self.memory = _lookup(MEMORIES, "memory", config.memory)
        self.prompter = Prompter(config, list(self.tools.values()), self.memory)
        self.observation_space = ObservationSpace()
        self.action_space = _REPLIES
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        index = options["index"] if options and "index" in options else self.np_random.integers(len(self.questions))
        self.question = self.questions[int(index)]
        video = open_video(self.question.video_path, self.config.decoder)
        count = self.config.frames_per_turn
        duration_s = min(video.duration_s, self.question.usable_duration_s or video.duration_s)
        self.state = State(timeline=Timeline(video, duration_s, max(self.config.fps, count / duration_s)))
        self._show(self.state.timeline.uniform(count))
        if (spent := self._spent()) > self.config.max_tokens:
            raise InputError(
                f"question {self.question.id}: its first prompt needs {spent} tokens and max_tokens is "
                f"{self.config.max_tokens}; raise that, or lower frames_per_turn or max_pixels"
            )
        self._running = True
        return self._observe(), {"question_id": self.question.id}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
        forced = not self.state.affordable
        outcome: Action = parse_reply(action, self.question.options)
        if isinstance(outcome, Call):
            outcome = Invalid("no_answer", "You had to answer.") if forced else self._call(outcome)
        self.state.feedback = outcome.feedback if isinstance(outcome, Invalid) else ""
        self.state.turns += 1

        self._running = not (forced or isinstance(outcome, Answer))
        reward = float(isinstance(outcome, Answer) and self.question.is_correct(outcome.text))
        return self._observe(), reward, not self._running, False, {"action": outcome}

    def memory_observation(self) -> Observation | None:
        """The question and the memory with no frames, as summary adequacy asks it; None if the memory is empty."""
        state = replace(self.state, shown=[], feedback="", affordable=0)
        return self.prompter.observation(self.question, state) if state.memory else None

    def _call(self, call: Call) -> Call | Invalid:
        """Carry out a call. An invalid one changes nothing, so the policy sees the same frames again."""
        if call.tag not in self.tools:
            return Invalid("malformed", f"Your action must be one of: {', '.join([*self.tools, 'answer'])}.")
        memory = self.memory.after(call, self.state)
        if isinstance(memory, Invalid):
            return memory
        frames = self.tools[call.tag].run(call.argument, self.state)
        if isinstance(frames, Invalid):
            return frames
        self.state.memory = memory
        self._show(frames)
        return call

    def _show(self, frames: list[Frame]) -> None:
        self.state.shown = frames
        self.state.seen.update(frames)

    def _observe(self) -> Observation:
        self.state.affordable = self._affordable() if self._running else 0
        return self.prompter.observation(self.question, self.state)

    def _affordable(self) -> int:
        state, config = self.state, self.config
        if not self.tools or state.turns + 1 >= config.max_turns:
            return 0
        # The reply that asks for the frames also writes the next prompt's summary.
        room = config.max_tokens - self._spent() - config.max_new_tokens
        each = self.cost.frame_tokens(state.timeline.video.size) + _LABEL_TOKENS
        return max(0, min(room // each, len(state.timeline) - len(state.seen)))

    def _spent(self) -> int:
        """An upper bound on the tokens of all frames seen so far plus the prompt's text."""
        bare = self.prompter.observation(self.question, replace(self.state, shown=[], feedback="", affordable=0))
        text = self.cost.text_tokens(bare.instructions) + self.cost.text_tokens(bare.text) + _STATUS_TOKENS
        return text + sum(self.cost.frame_tokens(frame.size) + _LABEL_TOKENS for frame in self.state.seen)


def open_video(path: str, decoder: Decoder) -> Video:
    """Open a video once for all the episodes that watch it, and again if the file changes."""
    return _open_version(path, decoder, os.stat(path).st_mtime_ns if os.path.exists(path) else None)


@lru_cache(maxsize=4096)
def _open_version(path: str, decoder: Decoder, modified: int | None) -> Video:
    return Video(path, decoder)


def _lookup(table: dict[str, Any], key: str, name: str) -> Any:
    if name not in table:
        raise InputError(f"{key} must be among {', '.join(table)}, got {name!r}")
    return table[name]
