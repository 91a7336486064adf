"""The words of the policy's prompts. What episodes of a question have in common comes first, to be computed once."""

from collections.abc import Sequence

from ..video.frame import Frame
from .config import EnvConfig
from .memory import SUBJECT_ROW, Memory
from .observation import Observation
from .patterns import seconds_pattern
from .protocol import answer_reply
from .question import Question
from .state import State
from .tools import Tool

_STRUCTURE_TOKENS = 96
"""Room in a constrained reply for the tags, the fields' names and the action."""
_CITING = "<interval>start, end</interval>\nThe interval is the part of the video that shows the answer, in seconds."


class Prompter:
    def __init__(self, config: EnvConfig, tools: Sequence[Tool], memory: Memory) -> None:
        self.config, self.tools, self.memory = config, tools, memory
        self._counts_frames = "select" in config.tools or not tools
        self._writes_subjects = config.subject_table and not config.observer
        # A native call comes with no text, so it cannot carry what a policy has to note down.
        self._native_calls = config.observer and not memory.form

    def observation(self, question: Question, state: State) -> Observation:
        parts: list[str | Frame] = [self._question(question, state)]
        if not self.config.observer:
            parts += self.captioned(state.shown, question, state)
        if state.report:
            parts.append(f"The observer reports:\n{state.report}\n")
        if state.subjects:
            parts.append(f"Subjects ({SUBJECT_ROW}):\n{state.subjects}\n")
        if state.feedback:
            parts.append(f"Your last reply was not valid. {state.feedback}\n")
        usable = [tool for tool in self.tools if tool.limit(state)]
        if usable:
            parts += dict.fromkeys(tool.status(state) for tool in usable)
            parts.append(f"Turns left after this one: {self.config.max_turns - state.turns - 1}.")
        else:
            parts.append("You must answer now.")
        return Observation(
            instructions=self._instructions(question),
            parts=tuple(parts),
            letters=question.letters,
            grammar=self._grammar(question, state, usable),
            functions=tuple(filter(None, (tool.function() for tool in usable))) if self._native_calls else (),
            max_new_tokens=self.config.max_new_tokens,
            must_answer=not usable,
        )

    def captioned(self, frames: Sequence[Frame], question: Question, state: State) -> list[str | Frame]:
        parts: list[str | Frame] = []
        for frame in frames:
            parts += [self._caption(frame, state), frame, f"\n{self.subtitle(frame, question)}"]
        return parts

    def subtitle(self, frame: Frame, question: Question) -> str:
        text = question.subtitle_at(frame.time_s)
        return text and f"Subtitle: {text}\n"

    def _caption(self, frame: Frame, state: State) -> str:
        if self._counts_frames and (index := state.timeline.index(frame)) is not None:
            return f"Frame {index} ({frame.time_s:.1f} s):" if self.config.anchors else f"Frame {index}:"
        name = "Crop" if frame.region else "Frame"
        return f"{name} at {frame.time_s:.10g} s:" if self.config.anchors else f"{name}:"

    def _instructions(self, question: Question) -> str:
        text = "You answer a question about a video.\n"
        if self.tools:
            seeing = "You see a few frames in each turn."
            seeing = "An observer looks at the frames that you ask for." if self.config.observer else seeing
            text += f"{seeing} Answer as soon as you are sure. To look further, reply:\n"
            form = self.memory.form + "<subjects>your table</subjects>" * self._writes_subjects
            for tool in self.tools:
                text += f"<think>your reasoning</think>{form}<{tool.tag}>{tool.usage()}</{tool.tag}>\n"
            text += "".join(f"{tool.description()}\n" for tool in self.tools if tool.description())
            text += self.memory.explanation
            if self._writes_subjects:
                text += f"Your table lists the people and things that matter, a row a line: {SUBJECT_ROW}\n"
        wanted = "the letter of one option" if question.options else "a short answer"
        return f"{text}To answer, reply:\n{answer_reply(wanted, 'your reasoning')}{_CITING * self.config.cite}"

    def _question(self, question: Question, state: State) -> str:
        lines, timeline = [f"Question: {question_text(question)}"], state.timeline
        if self.config.frames_per_turn or self.tools or self.config.cite:
            indices = f", from frame 0 to {len(timeline) - 1}" if self._counts_frames else ""
            lines.append(f"The video lasts {timeline.duration_s:.1f} s{indices}.")
        if state.memory:
            lines.append(f"{self.memory.heading}{state.memory}")
        return "\n".join(lines) + "\n"

    def _grammar(self, question: Question, state: State, tools: Sequence[Tool]) -> str:
        """Free text is capped so that a reply closes within `max_new_tokens`."""
        room = max(self.config.max_new_tokens - _STRUCTURE_TOKENS, 2)
        answer = f"/[{question.letters}]/" if question.options else "free_answer"
        seconds = f"/{seconds_pattern(state.timeline.duration_s)}/"
        cited = f' gap "<interval>" {seconds} "," " "? {seconds} "</interval>"' * self.config.cite
        actions = [f'"<answer>" " "? {answer} "</answer>"{cited}']
        if tools or not question.options:
            room = max(room // (2 + bool(tools and (self.config.observer or self._writes_subjects))), 1)
        rules = [f"free_answer[max_tokens={48 + room}]: /[^<\\s][^<]*/"]
        if tools:
            table = '("<subjects>" subjects "</subjects>" gap)? ' * self._writes_subjects
            actions += [f'memory gap {table}"<{tool.tag}>" ({tool.grammar(state)}) "</{tool.tag}>"' for tool in tools]
            rules += [self.memory.grammar(room), f"subjects[max_tokens={room}]: /[^<]*/"]
            rules.append(f'query[max_tokens={room}]: /[^<"\\\\\\x00-\\x1f]+/')
        rules += [f"thought[max_tokens={room}]: /[^<]*/", "gap: /[ \\n]/?"]
        return "\n".join([f'start: gap "<think>" thought "</think>" gap ({" | ".join(actions)})', *rules])


def question_text(question: Question) -> str:
    options = [f"{letter}. {option}" for letter, option in zip(question.letters, question.options)]
    return "\n".join([question.question, *[question.hint] * bool(question.hint), *options])
