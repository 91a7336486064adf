"""`foveate ablate`: train and evaluate variants of the method over several seeds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...config_files import RECIPES, find_config, read_config
from ...env import MEMORIES, Question, VideoEnv
from ...errors import InputError
from ...evaluation import is_finished, require_scorable
from ...evaluation.ablation import write_ablation
from ...plugins import look_up
from ...policy import ModelConfig
from ...rl.run import require_earnable
from ...settings import Count
from ...sft.dialogues import dialogue_agent, read_dialogues, with_memory, write_dialogues
from ...storage.agent import save_agent, saved_agent
from ...storage.folder import RUN_FILE, require_free, sticky_settings
from ...storage.migrations import VERSION_1_GRPO, VERSION_1_TRAINING, version_1_agent
from ...tasks import DataConfig, require_videos
from ..arguments import parse
from ..commands import EVAL_CLASSES, Output
from ..train import GRPO_CLASSES, SFT_CLASSES
from .stages import Stage, run_stages

_CLASSES = {"train_sft": SFT_CLASSES, "train_grpo": GRPO_CLASSES, "eval": EVAL_CLASSES}
_RESTATED = "restated-dialogues"
_SCORING = {f.name for cls in (ModelConfig, DataConfig) for f in fields(cls)} - set(DataConfig.OF_ONE_FILE)
_VARIANTS = (
    *("direct", "plug_and_play", "sft", "grpo", "no_summary", "unstructured", "turns_1", "turns_2", "turns_3"),
    *("no_gain", "no_adequacy", "no_stop", "no_format", "outcome_only"),
    *("stop_beta_0", "stop_beta_0.2", "stop_beta_1", "paper_reward"),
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
    jobs: Count = 1
    """Stages that run at once. They divide the cores and the GPUs among them."""
    launch_config: str | None = None
    """A file for `accelerate launch`, to train on all of a job's GPUs. Default: a stage uses one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, names in (("seeds", self.seeds), ("variants", [_title(name) for name in self.variants])):
            if not names or len(set(names)) < len(names):
                raise InputError(f"{key} needs at least one entry, and none twice; got {list(names)}")


def main(argv: Sequence[str]) -> None:
    ablate, model, data = parse("foveate ablate", [Ablate, ModelConfig, DataConfig], argv)
    plan = Plan(ablate, _given(model), _given(data))
    evaluations = {_title(name): plan.variant(name) for name in ablate.variants}
    launch_config = ablate.launch_config and str(find_config(ablate.launch_config))
    failed = run_stages(plan.stages, ablate.jobs, launch_config, use_cpu=model.use_cpu, skip=plan.is_scored)
    finished = {
        name: [(stage.folder, stage.after and stage.after.folder) for stage in stages if stage not in failed]
        for name, stages in evaluations.items()
    }
    finished = {name: runs for name, runs in finished.items() if runs}
    if finished:
        print(write_ablation(plan.out, finished))
    if failed:
        raise InputError(f"{len(failed)} stages failed, and the table lacks them; the same command tries them again")


class Plan:
    """The stages, each after the one that it needs. Their settings are checked before any of them runs."""

    def __init__(self, ablate: Ablate, model: dict[str, Any], data: dict[str, Any]) -> None:
        self.ablate = ablate
        self.out = Path(ablate.output_dir)
        if not (self.out / _RESTATED).is_dir():
            require_free(self.out)
        self.sft = read_config(ablate.sft_config) | model | {"data": ablate.dialogues, "output_dir": str(self.out)}
        self.grpo = read_config(ablate.grpo_config) | model | data
        if any(sticky_settings(path.parent) for path in self.out.rglob(RUN_FILE)):
            # An ablation that 0.1.0 began is finished with its defaults, so that the rows stay comparable.
            self.sft = version_1_agent() | VERSION_1_TRAINING | self.sft
            self.grpo = VERSION_1_TRAINING | VERSION_1_GRPO | self.grpo
        _, config, self.env = _parsed("train_sft", self.sft, ablate.sft_config)
        self.dialogues = read_dialogues(config.data, config.videos)
        self._training_questions = cache(lambda data: data.load_labelled(all_videos=False))
        self._scored_questions = cache(_scored_questions)
        self._restated = cache(self._restate)
        self._planned: dict[Path, Stage] = {}

    @property
    def stages(self) -> list[Stage]:
        """One seed after another, so that a run which is cut short has compared every variant."""
        return sorted(self._planned.values(), key=lambda stage: self.ablate.seeds.index(stage.settings["seed"]))

    def variant(self, name: str) -> list[Stage]:
        """Plan a variant, and return its evaluations."""
        shipped = RECIPES / "ablations" / f"{name}.yaml"
        changes = read_config(str(shipped) if shipped.exists() else name)
        last = changes.pop("stage", "grpo")
        if last not in ("start", "sft", "grpo"):
            raise InputError(f"{name}: stage must be start, sft or grpo, got {last!r}")
        fixed = changes.keys() & {"model", "seed", "output_dir"}
        if fixed:
            raise InputError(f"{name}: {fixed.pop()} is the same for all variants; give it to `foveate ablate`")
        memory = changes.get("memory", self.env.memory)
        grpo: dict[str, Any] = self.grpo | changes
        dialogues = self._restated(memory)
        # Questions are read and graded as in training. A trained model brings its agent; an untrained one gets SFT's.
        scoring = {key: value for key, value in grpo.items() if key in _SCORING} | {"data": self.ablate.eval_data}
        if "videos" in grpo:  # Of several folders, only the last is eval_data's.
            files = DataConfig(data=grpo["data"], videos=grpo["videos"])
            scoring["videos"] = files.held_out(self.ablate.eval_data).videos
        if last == "start":
            scoring |= saved_agent(str(dialogues.parent), changes.get("agent"))
        if last != "grpo":
            scoring |= changes

        evaluations = []
        # Greedy evaluation draws no random number, so without training one seed says all.
        for seed in self.ablate.seeds[: 1 if last == "start" else None]:
            folder = Path("variants", _title(name), f"seed-{seed}")
            add = partial(self._add, name, seed)
            trained = None
            if last != "start":
                sft = self.sft | {"data": str(dialogues), "videos": None, "memory": memory}
                trained = add("train_sft", Path("sft", memory, f"seed-{seed}"), sft, None)
            if last == "grpo":
                trained = add("train_grpo", folder / "model", grpo, trained)
            evaluations.append(add("eval", folder / "eval", scoring, trained))
        return evaluations

    def is_scored(self, stage: Stage) -> bool:
        """`eval` itself would refuse a finished folder once the code has changed."""
        if stage.command != "eval":
            return False
        model, data, output, env, sampling = _parsed("eval", stage.settings, str(stage.folder))
        return is_finished(output.output_dir, self._scored_questions(data), model, data, env, sampling)

    def _add(
        self, name: str, seed: int, command: str, folder: Path, settings: dict[str, Any], after: Stage | None
    ) -> Stage:
        if folder not in self._planned:
            settings = settings | {"seed": seed, "output_dir": str(self.out / folder)}
            if command == "train_grpo":
                inherited = (
                    saved_agent(str(Path(after.settings["data"]).parent), settings.get("agent")) if after else {}
                )
                model, data, _, rewards, env = _parsed(command, inherited | settings, f"variant {name}")
                require_earnable(self._training_questions(data), model, rewards, env)
            elif command == "eval":
                model, data, _, env, _ = _parsed(command, settings, f"variant {name}")
                VideoEnv(self._scored_questions(data), env)
                require_scorable(self._scored_questions(data), judged=bool(model.judge))
            self._planned[folder] = Stage(command, settings | ({"model": str(after.folder)} if after else {}), after)
        return self._planned[folder]

    def _restate(self, memory: str) -> Path:
        look_up(MEMORIES, "memory", memory)
        path = self.out / _RESTATED / memory / "dialogues.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_dialogues(path, [with_memory(dialogue, memory) for dialogue in self.dialogues])
        save_agent(replace(self.env, memory=memory), path.parent)
        return path


def _scored_questions(data: DataConfig) -> list[Question]:
    questions = data.load()
    if all(question.answer is None for question in questions):
        raise InputError(f"{data.name}: no question has an answer; use a labelled split for eval_data")
    require_videos(questions)
    return questions


def _title(variant: str) -> str:
    return re.sub(r"\.ya?ml$", "", Path(variant).name)


def _parsed(command: str, settings: dict[str, Any], source: str) -> list[Any]:
    defaults = dialogue_agent if command == "train_sft" else dict
    return parse(command, _CLASSES[command], [], defaults=defaults, given={source: settings})


def _given(config: Any) -> dict[str, Any]:
    """The keys that differ from their defaults, which therefore override the recipes."""
    return {f.name: getattr(config, f.name) for f in fields(config) if getattr(config, f.name) != f.default}
