"""The words of every prompt. What episodes of a question have in common comes first, so that it is computed once."""

from collections.abc import Sequence

from .config import EnvConfig
from .memory import Memory
from .observation import Frame, Observation
from .protocol import answer_reply
from .question import Question
from .state import State
from .tools import Tool

_STRUCTURE_TOKENS = 96
"""Room in a constrained reply for the tags, the fields' names and the action."""


class Prompter:
    def __init__(self, config: EnvConfig, tools: Sequence[Tool], memory: Memory) -> None:
        self.config, self.tools, self.memory = config, tools, memory

    def observation(self, question: Question, state: State) -> Observation:
        parts: list[str | Frame] = [self._question(question, state)]
        for frame in state.shown:
            parts += [f"Frame {state.timeline.index(frame)} ({frame.time_s:.1f} s):", frame, "\n"]
        if state.feedback:
            parts.append(f"Your last reply was not valid. {state.feedback}\n")
        if state.affordable:
            parts += [tool.status(state) for tool in self.tools]
            parts.append(f"Turns left after this one: {self.config.max_turns - state.turns - 1}.")
        else:
            parts.append("You must answer now.")
        return Observation(
            instructions=self._instructions(question),
            parts=tuple(parts),
            letters=question.letters,
            grammar=self._grammar(question, state),
            max_new_tokens=self.config.max_new_tokens,
            must_answer=not state.affordable,
        )

    def _instructions(self, question: Question) -> str:
        text = "You answer a question about a video.\n"
        if self.tools:
            text += "You see a few frames in each turn. Answer as soon as you are sure. To look further, reply:\n"
            for tool in self.tools:
                text += f"<think>your reasoning</think>{self.memory.form}<{tool.tag}>{tool.usage()}</{tool.tag}>\n"
            text += self.memory.explanation
        wanted = "the letter of one option" if question.options else "a short answer"
        return f"{text}To answer, reply:\n{answer_reply(wanted, 'your reasoning')}"

    def _question(self, question: Question, state: State) -> str:
        lines = [f"Question: {question.question}"]
        lines += [question.hint] if question.hint else []
        lines += [f"{letter}. {option}" for letter, option in zip(question.letters, question.options)]
        if self.config.frames_per_turn:
            timeline = state.timeline
            lines.append(f"The video lasts {timeline.duration_s:.1f} s, from frame 0 to {len(timeline) - 1}.")
        if state.memory:
            lines.append(f"Your summary: {state.memory}")
        return "\n".join(lines) + "\n"

    def _grammar(self, question: Question, state: State) -> str:
        """Free text is capped so that a reply always closes within `max_new_tokens`."""
        room = max(self.config.max_new_tokens - _STRUCTURE_TOKENS, 2)
        answer = f"/[{question.letters}]/" if question.options else "free_answer"
        actions = [f'"<answer>" " "? {answer} "</answer>"']
        rules = ["free_answer[max_tokens=48]: /[^<\\s][^<]*/"]
        if state.affordable:
            room //= 2
            actions += [f'memory gap "<{tool.tag}>" ({tool.grammar(state)}) "</{tool.tag}>"' for tool in self.tools]
            rules.append(self.memory.grammar(room))
        rules += [f"thought[max_tokens={room}]: /[^<]*/", "gap: /[ \\n]/?"]
        return "\n".join([f'start: gap "<think>" thought "</think>" gap ({" | ".join(actions)})', *rules])
