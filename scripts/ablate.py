"""`foveate ablate`: train and evaluate variants of the method over several seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..env import EnvConfig, InputError
from ..env.errors import require_at_least
from ..evaluation.ablation import write_ablation
from ..policy import ModelConfig
from ..policy.checkpoint import save_agent, saved_agent
from ..sft.dialogues import dialogue_agent, read_dialogues, with_memory, write_dialogues
from ..tasks import DataConfig
from .arguments import RECIPES, parse, read_config
from .commands import EVAL_CLASSES, Output, labelled_questions
from .stages import Stage, run_stages
from .train import GRPO_CLASSES, SFT_CLASSES

_CLASSES = {"train_sft": SFT_CLASSES, "train_grpo": GRPO_CLASSES, "eval": EVAL_CLASSES}
_VARIANTS = (
    *("direct", "plug_and_play", "sft", "grpo", "no_summary", "unstructured", "turns_1", "turns_2", "turns_3"),
    *("no_gain", "no_adequacy", "no_stop", "no_format", "outcome_only", "stop_beta_0", "stop_beta_1"),
    "paper_reward",
)


@dataclass(frozen=True, kw_only=True)
class Ablate(Output):
    dialogues: str
    """SFT's dialogue file. Variants with another memory get a copy with the summaries rewritten."""
    eval_data: str
    """The held-out questions. Read like data, less answers_file and max_questions."""
    sft_config: str
    grpo_config: str
    """With sft_config, the recipes from which the variants differ."""
    variants: tuple[str, ...] = _VARIANTS
    """Names in configs/ablations, or YAML files like those."""
    seeds: tuple[int, ...] = (0, 1, 2)
    jobs: int = 1
    """Stages that run at once. They divide the cores and the GPUs among them."""
    launch_config: str | None = None
    """A file for `accelerate launch`, to train on all of a job's GPUs. Default: a stage uses one."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "jobs")
        for key, names in (("seeds", self.seeds), ("variants", [Path(name).stem for name in self.variants])):
            if not names or len(set(names)) < len(names):
                raise InputError(f"{key} needs at least one entry, and none twice; got {list(names)}")


def main(argv: Sequence[str]) -> None:
    ablate, model, data = parse("foveate ablate", [Ablate, ModelConfig, DataConfig], argv)
    held_out = data.held_out(ablate.eval_data)
    labelled_questions(data, all_videos=False)
    labelled_questions(held_out)
    plan = Plan(ablate, _given(model), _given(data), _given(held_out))
    evaluations = {Path(name).stem: plan.variant(name) for name in ablate.variants}
    failed = run_stages(plan.stages, ablate.jobs, ablate.launch_config, use_cpu=model.use_cpu)
    finished = {
        name: [(stage.folder, stage.after and stage.after.folder) for stage in stages if stage not in failed]
        for name, stages in evaluations.items()
    }
    if finished := {name: runs for name, runs in finished.items() if runs}:
        print(write_ablation(Path(ablate.output_dir), finished))
    if failed:
        raise InputError(f"{len(failed)} stages failed, and the table lacks them; the same command tries them again")


class Plan:
    """The stages, each after the one that it needs. Their settings are checked before any of them runs."""

    def __init__(self, ablate: Ablate, model: dict[str, Any], data: dict[str, Any], held_out: dict[str, Any]) -> None:
        self.ablate, self.model, self.data, self.held_out = ablate, model, data, held_out
        self.out = Path(ablate.output_dir)
        self.sft = read_config(ablate.sft_config) | model | {"data": ablate.dialogues, "videos": None}
        self.env = self._checked("train_sft", self.sft | {"output_dir": str(self.out)}, ablate.sft_config)
        self._planned: dict[Path, Stage] = {}
        self._dialogues: dict[str, Path] = {}

    @property
    def stages(self) -> list[Stage]:
        """One seed after another, so that a run which is cut short has compared every variant."""
        return sorted(self._planned.values(), key=lambda stage: self.ablate.seeds.index(stage.settings["seed"]))

    def variant(self, name: str) -> list[Stage]:
        """Plan a variant, and return its evaluations."""
        changes = read_config(str(shipped) if (shipped := RECIPES / "ablations" / f"{name}.yaml").exists() else name)
        if (last := changes.pop("stage", "grpo")) not in ("start", "sft", "grpo"):
            raise InputError(f"{name}: stage must be start, sft or grpo, got {last!r}")
        memory, evaluations = changes.get("memory", self.env.memory), []
        dialogues = self._restated(memory)
        # Greedy evaluation draws no random number, so without training one seed says all.
        for seed in self.ablate.seeds[: 1 if last == "start" else None]:
            folder, trained = Path("variants", Path(name).stem, f"seed-{seed}"), None
            scoring = saved_agent(str(dialogues.parent), changes.get("agent")) if last == "start" else {}
            if last != "start":
                settings = self.sft | {"data": str(dialogues), "memory": memory}
                trained = self._add("train_sft", Path("sft", memory, f"seed-{seed}"), settings, seed, None, name)
            if last == "grpo":
                settings = read_config(self.ablate.grpo_config) | self.model | self.data | changes
                trained = self._add("train_grpo", folder / "model", settings, seed, trained, name)
            scoring |= self.model | self.held_out | ({} if last == "grpo" else changes)
            evaluations.append(self._add("eval", folder / "eval", scoring, seed, trained, name))
        return evaluations

    def _add(
        self, command: str, folder: Path, settings: dict[str, Any], seed: int, after: Stage | None, name: str
    ) -> Stage:
        if folder not in self._planned:
            settings = settings | {"seed": seed, "output_dir": str(self.out / folder)}
            self._checked(command, settings, f"variant {name}")
            self._planned[folder] = Stage(command, settings | ({"model": str(after.folder)} if after else {}), after)
        return self._planned[folder]

    def _checked(self, command: str, settings: dict[str, Any], source: str) -> EnvConfig:
        defaults = dialogue_agent if command == "train_sft" else dict
        configs = parse(command, _CLASSES[command], [], defaults=defaults, given={source: settings})
        return next(config for config in configs if isinstance(config, EnvConfig))

    def _restated(self, memory: str) -> Path:
        if memory not in self._dialogues:
            path = self._dialogues[memory] = self.out / "dialogues" / memory / "dialogues.jsonl"
            dialogues = read_dialogues(self.ablate.dialogues)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_dialogues(
                path, [each if memory == self.env.memory else with_memory(each, memory) for each in dialogues]
            )
            save_agent(replace(self.env, memory=memory), path.parent)
        return self._dialogues[memory]


def _given(config: Any) -> dict[str, Any]:
    """The keys that differ from their defaults, which therefore override the recipes."""
    return {f.name: value for f in fields(config) if (value := getattr(config, f.name)) != f.default}
