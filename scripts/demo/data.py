"""The demo's videos, dialogues and untrained model."""

import random
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ...env import EnvConfig, Observation, Question
from ...sft.dialogues import Dialogue, replay, with_memory, write_dialogues
from ...sft.teacher import teach
from ...tasks import write_questions
from ...tasks.synthetic.flash import SECONDS
from .tasks import DemoTask

_SPLITS = ("practice", "train", "test")
_DIALOGUES_PER_VIDEO = 8


def write_data(
    folder: Path, task: DemoTask, env: EnvConfig, seed: int, videos: int = 256
) -> tuple[list[Question], list[Dialogue]]:
    """Write so many videos for each split, and return the test questions and the dialogues.

    The teacher plays on practice videos whose cue means nothing, so its dialogues cannot give the cue away.
    """
    rng = random.Random(seed)
    scenes_by_question: dict[str, dict[Question, Any]] = {split: {} for split in _SPLITS}
    for split, scene_of in scenes_by_question.items():
        for number in range(videos):
            scene = task.scene.draw(rng, honest_cue=split != "practice")
            question = scene.write(folder / "videos" / f"{split}-{number}.mp4")
            scene_of |= dict.fromkeys([question, *task.easy_questions(scene, question)], scene)
        write_questions(folder / f"{split}.jsonl", list(scene_of))
    dialogues = []
    for question, scene in scenes_by_question["practice"].items():
        is_easy = question.id != Path(question.video_path).stem
        for number in range(1 if is_easy else _DIALOGUES_PER_VIDEO):
            dialogues.append(teach(question, partial(task.teacher, scene), env, f"{seed} {question.id} {number}"))
    write_dialogues(folder / "dialogues.jsonl", dialogues)
    return list(scenes_by_question["test"]), dialogues


def write_model(folder: Path, task: DemoTask, env: EnvConfig, dialogues: list[Dialogue], seed: int) -> None:
    import torch

    from ...engine.models.random_model import piece_processor, random_qwen

    processor = piece_processor(rf"</?[a-z]+>|{task.pieces}|(?<=>)[A-D](?=<)", _texts(task, env, dialogues))
    torch.manual_seed(seed)
    # Trained from scratch, the model loses the cue if its weights start smaller or its embeddings are tied.
    text = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "initializer_range": 0.1}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "initializer_range": 0.1}
    model = random_qwen(processor.tokenizer, text, vision, tied=False)
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.3)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def _texts(task: DemoTask, env: EnvConfig, dialogues: list[Dialogue]) -> set[str]:
    """The prompts and replies from which the model's vocabulary is made."""
    texts = {" ".join(f"{i} {i}.0" for i in range(SECONDS + 1)), "system\n", "assistant\n"}
    one_for_each_question = {dialogue.question: dialogue for dialogue in reversed(dialogues)}
    for dialogue, memory in product(one_for_each_question.values(), (env.memory, *task.other_memories)):
        replayed = replay(with_memory(dialogue, memory), replace(env, memory=memory))
        for observation, reply in replayed.lessons:
            texts |= {reply, *_between_frames(observation)}
        if replayed.remembered:
            texts |= _between_frames(replayed.remembered)
    return texts


def _between_frames(observation: Observation) -> set[str]:
    texts = {f"system\n{observation.instructions}"}
    for form in observation.probed_forms:
        marked = "".join(part if isinstance(part, str) else "\0" for part in form.parts)
        texts.update(f"user\n{marked}".split("\0"))
    return texts
