"""What an episode has spent, and how many more frames it may ask for."""

from dataclasses import dataclass, replace

from .observation import TokenCost
from .prompts import Prompter
from .question import Question
from .state import State
from .tools.lenswalk import MAX_SLICES

_LABEL_TOKENS = 24
"""An upper bound on a frame's caption and its entry among the indices seen."""
_STATUS_TOKENS = 64
"""An upper bound on a prompt's feedback and the chat template's own tokens."""
_UNLIMITED = 10**6


@dataclass(frozen=True)
class Budget:
    prompter: Prompter
    cost: TokenCost

    def spent(self, question: Question, state: State) -> int:
        """An upper bound on the tokens of all frames that the policy has seen plus the prompt's text."""
        without_frames = self.prompter.observation(question, replace(state, shown=(), feedback="", affordable=0))
        tokens = _STATUS_TOKENS
        tokens += self.cost.text_tokens(without_frames.instructions)
        tokens += self.cost.text_tokens(without_frames.text)
        if self.prompter.config.observer:
            return tokens
        tokens += sum(self.cost.text_tokens(self.prompter.subtitle(frame, question)) for frame in state.shown)
        frames = [*state.shown, *state.seen.difference(state.shown)]  # Segments that overlap may show a frame twice.
        return tokens + sum(self.cost.frame_tokens(frame.size) + _LABEL_TOKENS for frame in frames)

    def affordable(self, question: Question, state: State) -> int:
        """How many more frames the limits on turns, tokens and frames allow; 0 if the policy must answer."""
        config = self.prompter.config
        if not self.prompter.tools or state.turns + 1 >= config.max_turns:
            return 0
        # The reply that asks for the frames also writes the next prompt's memory.
        room = config.max_tokens - self.spent(question, state) - config.max_new_tokens
        if config.observer:
            frames = _UNLIMITED if room >= self._report_tokens() else 0
        else:
            frames = room // (self.cost.frame_tokens(state.timeline.video.size) + _LABEL_TOKENS)
        frames_left = (config.max_frames or _UNLIMITED) - state.frames_spent
        frames = max(0, min(frames, frames_left))
        return frames if self.prompter.usable_tools(replace(state, affordable=frames)) else 0

    def _report_tokens(self) -> int:
        """The most that the observer may write about one call."""
        config = self.prompter.config
        replies = MAX_SLICES if "scan" in config.tools else 1
        if config.subject_table:
            replies += 1
        return replies * (config.max_new_tokens + _LABEL_TOKENS)
