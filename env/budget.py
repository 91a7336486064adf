"""What an episode has spent, and how many more frames it may ask for."""

from dataclasses import dataclass, replace

from .observation import TokenCost
from .prompts import Prompter
from .question import Question
from .state import State
from .tools.lenswalk import MAX_SLICES

_LABEL_TOKENS = 24
"""Bounds a frame's caption and its entry among the indices seen."""
_STATUS_TOKENS = 64
"""Bounds a prompt's feedback and the chat template's own tokens."""
_UNLIMITED = 10**6


@dataclass(frozen=True)
class Budget:
    prompter: Prompter
    cost: TokenCost

    def spent(self, question: Question, state: State) -> int:
        """An upper bound on the tokens of all frames that the policy has seen plus the prompt's text."""
        bare = self.prompter.observation(question, replace(state, shown=[], feedback="", affordable=0))
        text = self.cost.text_tokens(bare.instructions) + self.cost.text_tokens(bare.text) + _STATUS_TOKENS
        if self.prompter.config.observer:
            return text
        text += sum(self.cost.text_tokens(self.prompter.subtitle(frame, question)) for frame in state.shown)
        counted = [*state.shown, *state.seen.difference(state.shown)]  # Segments that overlap may show a frame twice.
        return text + sum(self.cost.frame_tokens(frame.size) + _LABEL_TOKENS for frame in counted)

    def affordable(self, question: Question, state: State) -> int:
        """How many more frames the limits on turns, tokens and frames allow; 0 if the policy must answer."""
        config, tools = self.prompter.config, self.prompter.tools
        if not tools or state.turns + 1 >= config.max_turns:
            return 0
        # The reply that asks for the frames also writes the next prompt's memory.
        room = config.max_tokens - self.spent(question, state) - config.max_new_tokens
        if config.observer:
            replies = (MAX_SLICES if "scan" in config.tools else 1) + config.subject_table
            frames = _UNLIMITED if room >= replies * (config.max_new_tokens + _LABEL_TOKENS) else 0
        else:
            frames = room // (self.cost.frame_tokens(state.timeline.video.size) + _LABEL_TOKENS)
        frames = max(0, min(frames, (config.max_frames or _UNLIMITED) - state.frames_spent))
        return frames if any(tool.limit(replace(state, affordable=frames)) for tool in tools) else 0
