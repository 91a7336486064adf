"""`foveate demo`: the whole pipeline on synthetic videos and a tiny model, with no download and no GPU."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ...env import EnvConfig, Question
from ...errors import InputError
from ...evaluation import evaluate, write_report
from ...evaluation.markdown import markdown_table
from ...policy import ModelConfig, load_policy
from ...storage.agent import saved_agent
from ...storage.folder import require_free
from ...storage.records import read_records
from ...tasks.splits import with_swapped_videos
from .. import train
from ..arguments import parse
from ..commands import Output
from .stages import DemoStages
from .tasks import TASKS


@dataclass(frozen=True, kw_only=True)
class Demo(Output):
    task: str = "flash"
    """flash: a short event, found with `select`. open: the same, with no options. mixed: four in five questions need no
    look. pair: two facts from distant moments. tiles: a fine detail, read with `crop`."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task not in TASKS:
            raise InputError(f"task must be one of {', '.join(TASKS)}, got {self.task!r}")


def main(argv: Sequence[str]) -> None:
    [demo] = parse("foveate demo", [Demo], argv)
    out = Path(demo.output_dir)
    require_free(out)
    stages = DemoStages(demo.task, out, demo.seed)

    print("1/4 Writing videos and a tiny Qwen2.5-VL")
    test = stages.write_inputs()
    print("2/4 SFT: a teacher who does not know the cue shows the format")
    train.sft(stages.sft_flags)
    print("3/4 GRPO: the policy learns where to look")
    train.grpo(stages.grpo_flags)
    print("4/4 Evaluating on held-out videos")
    compare(out, test)
    if demo.task == "mixed":
        print_by_need(out / "eval" / "grpo")


def compare(out: Path, test: list[Question]) -> None:
    runs = {
        "uniform": ("grpo", "uniform", test),
        "sft": ("sft", "revise", test),
        "grpo": ("grpo", "revise", test),
        "grpo_swapped_videos": ("grpo", "revise", with_swapped_videos(test)),
    }
    results: dict[str, Any] = {}
    for name, (stage, agent, questions) in runs.items():
        env = EnvConfig(**saved_agent(str(out / stage), agent))
        policy = load_policy(ModelConfig(model=str(out / stage), use_cpu=True, embedding_gb=0), env)
        results[name] = evaluate(policy, questions, out / "eval" / name)
    write_report(out / "eval" / "grpo")  # The report is written again, with time for all its frames.
    (out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    rows = [[name, f"{r['accuracy']:.1%}", f"{r['frames']:.1f}", f"{r['turns']:.1f}"] for name, r in results.items()]
    print("\n" + markdown_table([["", "accuracy", "frames", "turns"], *rows]))


def print_by_need(evaluation: Path) -> None:
    """Only the questions that need a look have evidence."""
    records = read_records(evaluation / "trajectories.jsonl")
    rows = [["grpo on questions that", "count", "accuracy", "answered at once"]]
    for name, has_evidence in (("need no look", False), ("need a look", True)):
        part = [record for record in records if (record["looked_inside"] is not None) == has_evidence]
        accuracy = fmean(record["correct"] for record in part)
        at_once = fmean(len(record["turns"]) == 1 for record in part)
        rows.append([name, str(len(part)), f"{accuracy:.1%}", f"{at_once:.1%}"])
    print("\n" + markdown_table(rows))
