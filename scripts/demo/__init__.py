"""`foveate demo`: the whole pipeline on synthetic videos and a tiny model, with no download and no GPU."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ...env import EnvConfig, Question
from ...errors import InputError
from ...evaluation import evaluate, write_report
from ...evaluation.text import markdown_table
from ...policy import ModelConfig, load_policy, saved_agent
from ...sft.dialogues import Dialogue, replay, with_memory, write_dialogues
from ...sft.teacher import teach
from ...tasks import write_questions
from ...tasks.synthetic.flash import SECONDS
from .. import train
from ..arguments import parse
from ..commands import Output
from .tasks import TASKS, DemoTask

_VIDEOS = {"practice": 256, "train": 256, "test": 256}
_DIALOGUES_PER_VIDEO = 8


@dataclass(frozen=True, kw_only=True)
class Demo(Output):
    task: str = "flash"
    """flash: a short event, found with `select`. open: the same, with no options. pair: two facts from distant moments.
    tiles: a fine detail, read with `crop`."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task not in TASKS:
            raise InputError(f"task must be one of {', '.join(TASKS)}, got {self.task!r}")


def main(argv: Sequence[str]) -> None:
    [demo] = parse("foveate demo", [Demo], argv)
    out, task = Path(demo.output_dir), TASKS[demo.task]
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose another output_dir, or delete it")
    common = ["--seed", str(demo.seed), "--use_cpu"]
    sft = ["--config", task.sft_config, "--data", f"{out}/data/dialogues.jsonl", *common]
    (out / "init").mkdir(parents=True)
    sft += ["--model", f"{out}/init", "--output_dir", f"{out}/sft"]
    env = parse("demo", train.SFT_CLASSES, sft)[-1]

    print("1/4 Writing videos and a tiny Qwen2.5-VL")
    test, dialogues = write_data(out / "data", task, env, demo.seed)
    write_model(out / "init", task, env, dialogues, demo.seed)
    print("2/4 SFT: a teacher who does not know the cue shows the format")
    train.sft(sft)
    print("3/4 GRPO: the policy learns where to look")
    grpo = ["--config", task.grpo_config, "--model", f"{out}/sft", "--data", f"{out}/data/train.jsonl"]
    train.grpo([*grpo, "--output_dir", f"{out}/grpo", *common])
    print("4/4 Evaluating on held-out videos")
    compare(out, test)


def write_data(folder: Path, task: DemoTask, env: EnvConfig, seed: int) -> tuple[list[Question], list[Dialogue]]:
    """The teacher plays on practice videos whose cue means nothing, so its dialogues cannot give the cue away."""
    rng = random.Random(seed)
    splits: dict[str, dict[Question, Any]] = {}
    for split, count in _VIDEOS.items():
        scenes = [task.scene.draw(rng, honest_cue=split != "practice") for _ in range(count)]
        splits[split] = {scene.write(folder / "videos" / f"{split}-{i}.mp4"): scene for i, scene in enumerate(scenes)}
        write_questions(folder / f"{split}.jsonl", list(splits[split]))
    dialogues = [
        teach(question, partial(task.teacher, scene), env, f"{seed} {question.id} {n}")
        for question, scene in splits["practice"].items()
        for n in range(_DIALOGUES_PER_VIDEO)
    ]
    write_dialogues(folder / "dialogues.jsonl", dialogues)
    return list(splits["test"]), dialogues


def write_model(folder: Path, task: DemoTask, env: EnvConfig, dialogues: list[Dialogue], seed: int) -> None:
    import torch

    from ...engine.models.random_model import piece_processor, random_qwen

    texts = {" ".join(f"{i} {i}.0" for i in range(SECONDS + 1)), "system\n", "assistant\n"}
    for dialogue, memory in product(dialogues[::_DIALOGUES_PER_VIDEO], (env.memory, *task.other_memories)):
        replayed = replay(with_memory(dialogue, memory), replace(env, memory=memory))
        texts |= {reply for _, reply in replayed.lessons}
        for observation in [replayed.remembered, *(observation for observation, _ in replayed.lessons)]:
            if observation:
                marked = "".join(part if isinstance(part, str) else "\0" for part in observation.parts)
                texts |= {f"system\n{observation.instructions}", *f"user\n{marked}".split("\0")}
    processor = piece_processor(rf"</?[a-z]+>|{task.pieces}|(?<=>)[A-D](?=<)", texts)

    torch.manual_seed(seed)
    # Training from scratch erased the cue when weights started smaller or embeddings were tied.
    text = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "initializer_range": 0.1}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "initializer_range": 0.1}
    model = random_qwen(processor.tokenizer, text, vision, tied=False)
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.3)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def compare(out: Path, test: list[Question]) -> None:
    others = test[1:] + test[:1]
    swapped = [replace(question, video_path=other.video_path) for question, other in zip(test, others)]
    runs = {
        "uniform": ("grpo", "uniform", test),
        "sft": ("sft", "revise", test),
        "grpo": ("grpo", "revise", test),
        "grpo_swapped_videos": ("grpo", "revise", swapped),
    }
    results: dict[str, Any] = {}
    for name, (stage, agent, questions) in runs.items():
        env = EnvConfig(**saved_agent(str(out / stage), agent))
        policy = load_policy(ModelConfig(model=str(out / stage), use_cpu=True), env)
        results[name] = evaluate(policy, questions, out / "eval" / name)
    write_report(out / "eval" / "grpo")  # With time for every episode's frames.
    (out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    rows = [[name, f"{r['accuracy']:.1%}", f"{r['frames']:.1f}", f"{r['turns']:.1f}"] for name, r in results.items()]
    print("\n" + markdown_table([["", "accuracy", "frames", "turns"], *rows]))
