"""The work that both sides of a benchmark do: a random-weight Qwen2.5-VL, videos, questions and scripted actions."""

import os
import random
import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ...engine.models.random_model import piece_processor, random_qwen
from ...engine.placement import placement
from ...env import EnvConfig, Question
from ...env.protocol import answer_reply, select_reply
from ...evaluation import ask, evaluate
from ...policy import Completion, ModelConfig, Policy, Request, SamplingConfig
from ...policy.scheduling import Complete, Pending
from ...sft.dialogues import Dialogue
from ...sft.teacher import teach
from .video import make_clip


def _sizes(hidden: int, inner: int, layers: int, heads: int, kv_heads: int, vocabulary: int) -> dict[str, int]:
    return {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
    }


_TOWER = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16}
_SMALL_TOWER = {"depth": 4, "hidden_size": 128, "intermediate_size": 340, "num_heads": 4, "fullatt_block_indexes": [3]}
MODELS = {
    "3b": (_sizes(2048, 11008, 36, 16, 2, 151936), _TOWER, True),
    "7b": (_sizes(3584, 18944, 28, 28, 4, 152064), _TOWER, False),
    "small": (_sizes(256, 768, 4, 4, 2, 8192), _SMALL_TOWER, True),
    "tiny": (_sizes(64, 128, 2, 4, 2, 8192), _SMALL_TOWER | {"depth": 1}, True),
}
"""Text sizes, vision sizes, and whether the embeddings are tied."""
_PIECES = r" ?[A-Za-z]+\d*| ?\d+(?:\.\d)?"
_BOILERPLATE_TOKENS = 237
"""What the instructions, the options and the chat template come to."""


@dataclass(frozen=True, kw_only=True)
class Shape:
    model: str = "3b"
    lora: bool = False
    memory_gb: float | None = None
    questions: int = 8
    episode_turns: tuple[int, ...] = (3,) * 8
    """The turns of each episode of a question."""
    question_tokens: tuple[int, ...] = (400,)
    """With the instructions. Like `reply_tokens` and `video_sizes`, the values take turns."""
    summary_tokens: int = 100
    reply_tokens: tuple[int, ...] = (128,)
    video_sizes: tuple[tuple[int, int], ...] = ((448, 448),)
    video_s: int = 90
    batch_size: int = ModelConfig.batch_size
    max_pixels: int = 448 * 448

    @property
    def env_config(self) -> EnvConfig:
        return EnvConfig(max_turns=max(self.episode_turns), max_pixels=self.max_pixels, max_new_tokens=256)


class Workload:
    def __init__(self, shape: Shape, folder: Path) -> None:
        self.shape = shape
        self.folder = folder
        # The clips' files have the same contents, so a store of embeddings would spare our side work.
        self.model_config = ModelConfig(
            model="random", gpu_memory_gb=shape.memory_gb, batch_size=shape.batch_size, embedding_gb=0
        )
        self.device, self.dtype = placement(self.model_config)
        self.clips = [make_clip(folder, size, shape.video_s) for size in shape.video_sizes]

    def model(self) -> tuple[Any, Any]:
        text, vision, tied = MODELS[self.shape.model]
        words = ["".join(f" w{i}" for i in range(text["vocab_size"] - 1536)), *_prompt_words()]
        processor = piece_processor(_PIECES, words)
        processor.image_processor.size = {"shortest_edge": 784, "longest_edge": self.shape.max_pixels}
        torch.manual_seed(0)
        with self.device:
            return random_qwen(processor.tokenizer, text, vision, tied=tied, dtype=self.dtype), processor

    def questions(self, first: int, count: int) -> list[Question]:
        """Every question has a file of its own, so no frame is ever met twice."""
        questions = []
        for number in range(first, first + count):
            clip = _turnwise(self.clips, number)
            path = self.folder / f"{number}-{clip.name}"
            if not path.exists():
                os.link(clip, path)
            own_tokens = _turnwise(self.shape.question_tokens, number) - _BOILERPLATE_TOKENS
            words = _words(number, max(own_tokens, 8))
            options = ("w1", "w2", "w3", "w4", "w5")
            questions.append(
                Question(id=str(number), video_path=str(path), question=words, options=options, answer="A")
            )
        return questions

    def eval_questions(self, step: int, most_in_warm_up: int) -> list[Question]:
        """The questions of one timed evaluation. Step 0 is the warm-up, which needs only a few."""
        count = self.shape.questions
        if step == 0:
            return self.questions(0, min(count, most_in_warm_up))
        return self.questions(step * count, count)

    def reply_tokens(self, episode: int, turn: int) -> int:
        return _turnwise(self.shape.reply_tokens, sum(self.shape.episode_turns[:episode]) + turn)

    def action(self, question_id: str, episode: int, turn: int, thought_tokens: int = 0) -> str:
        """No two episodes pick the same frames or write the same summary."""
        name = (question_id, episode, turn)
        turns = self.shape.episode_turns
        if turn + 1 >= turns[episode]:
            return answer_reply(_turnwise("AB", episode), _words(name, thought_tokens))
        first_frames = {self.shape.video_s * sixths // 6 for sixths in (1, 3, 5)}
        unseen = sorted(set(range(self.shape.video_s)) - first_frames)
        random.Random(question_id).shuffle(unseen)
        earlier_looks = sum(turns[:episode]) - episode + turn  # Each turn but an episode's last is a look.
        start = 3 * earlier_looks
        field_tokens = self.shape.summary_tokens // 5 - 2
        summary = " ".join(f"{field}:{_words((name, field), field_tokens)}" for field in "POHUR")
        return select_reply(unseen[start : start + 3], summary, _words(name, thought_tokens))

    def scripted(self, complete: Complete) -> Complete:
        """Random weights write nonsense, so each reply is sampled to its full length and then replaced by an action."""

        def scripted_complete(requests: Sequence[Request]) -> list[Pending]:
            sized = []
            for request in requests:
                if request.max_new_tokens:  # A request for probes alone writes nothing.
                    request = replace(request, max_new_tokens=self.reply_tokens(request.episode, request.turn))
                sized.append(request)
            return [self._with_action(request, result) for request, result in zip(requests, complete(sized))]

        return scripted_complete

    def _with_action(self, request: Request, result: Pending) -> Pending:
        if isinstance(result, Future):
            promise = Future[Any]()
            result.add_done_callback(lambda done: promise.set_result(self._with_action(request, done.result())))
            return promise
        if isinstance(result, Completion):
            return replace(result, text=self.action(request.question_id, request.episode, request.turn))
        return result

    def answer(self, policy: Policy, questions: list[Question]) -> None:
        """What `foveate ask` does for one question and `foveate eval` for more, once the model has loaded."""
        if self.shape.questions == 1:
            ask(policy, questions[0], SamplingConfig(constrain=False))
        else:
            evaluate(policy, questions, tempfile.mkdtemp(dir=self.folder), SamplingConfig(constrain=False))

    def dialogue(self, question: Question, episode: int = 0) -> Dialogue:
        """An episode whose replies are filled with thought up to about the shape's length."""

        def teacher(env: Any, *_: Any) -> str:
            turn = env.state.turns
            is_last = turn + 1 == self.shape.episode_turns[episode]
            other_tokens = 14 if is_last else self.shape.summary_tokens + 24  # These are the tags and the action.
            thought_tokens = max(self.reply_tokens(episode, turn) - other_tokens, 0)
            return self.action(question.id, episode, turn, thought_tokens)

        return teach(question, teacher, self.shape.env_config, "")


def _turnwise(values: Sequence[Any], number: int) -> Any:
    return values[number % len(values)]


def _words(seed: object, count: int) -> str:
    return "".join(f" w{i}" for i in random.Random(repr(seed)).choices(range(4096), k=count))


def _prompt_words() -> list[str]:
    """Our prompts' own text, so that it takes about as many tokens as in a real vocabulary."""
    numbers = "".join(f"({i}.0 {i}>{i}" for i in range(Shape.video_s + 1)) + f" {Shape.video_s}.0"
    tags = select_reply([], "") + answer_reply("")
    # The $names are left out, as they would join the words beside them.
    entries = [re.sub(r"\$\w+|\$\{\w+\}", "\n", entry) for entry in asdict(EnvConfig())["prompts"].values()]
    return [numbers, tags, "system\nuser\nassistant", *entries]
