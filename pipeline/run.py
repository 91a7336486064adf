"""The phases of `foveate train`. Each has a folder of its own inside `output_dir`, and resumes what that holds."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from ..env import EnvConfig, Question
from ..errors import InputError
from ..policy import ModelConfig
from ..process import rank_and_ranks
from ..rewards import RewardConfig
from ..rl.config import GrpoConfig
from ..rl.run import require_earnable, train_grpo
from ..sft.config import DistillConfig, SftConfig, TeacherSampling, guided_defaults
from ..sft.distill import distill, require_dialogues
from ..sft.run import train_sft
from ..storage.folder import holds_run, save_identity, saved_identity
from ..storage.identity import settings_of
from ..storage.records import Record, read_record
from ..tasks import DataConfig
from ..tasks.splits import hold_out
from ..training.config import TrainConfig
from ..training.faults import disk_advice, require_mostly_readable
from ..training.run import publish, published_checkpoint
from .config import PipelineConfig
from .scoring import Scoring


@dataclass(frozen=True)
class Pipeline:
    model: ModelConfig
    data: DataConfig
    config: PipelineConfig
    grpo: GrpoConfig
    rewards: RewardConfig
    env: EnvConfig

    @property
    def folder(self) -> Path:
        return Path(self.grpo.output_dir).expanduser()

    def run(self) -> Record:
        """Train, leave the best model in `output_dir`, and return its scores beside the baselines'."""
        training, held_out, test = self._questions()
        settings = settings_of(self.model, self.data, self.config, self.grpo, self.rewards, self.env)
        # Each phase refuses the changes that matter to it, so a change to a later phase keeps the earlier ones' work.
        holds_run(self.folder, settings, ignore=settings.keys())

        from ..training.ranks import exit_alone_on_failure, join_ranks, on_first_rank

        join_ranks(self.model)
        with exit_alone_on_failure():
            on_first_rank(lambda: self._claim(settings))
            self._train(training, held_out)
            on_first_rank(lambda: save_identity(self.folder, settings))
            on_first_rank(self._publish)
            _announce("4/4 Scoring", f"{len(test)} questions of {self.grpo.eval_data}")
            scoring = Scoring(self.folder, self.model, self._test_data(), self.env, self.grpo)
            return scoring.run(test, spare=training, with_sft=self.config.sft)

    def _train(self, training: Sequence[Question], held_out: Sequence[Question]) -> None:
        start = self.model
        if self.config.sft:
            _announce("1/4 Dialogues", f"{self.config.teacher or 'the model itself'} plays, and good episodes are kept")
            self._write_dialogues(training)
            _announce("2/4 SFT", "the model learns those episodes")
            train_sft(self.model, self._sft_config(), self.env)
            start = replace(self.model, model=str(self.folder / "sft"))
        _announce("3/4 GRPO", f"{len(training)} questions, and {len(held_out)} held out to choose the best checkpoint")
        grpo = replace(self.grpo, output_dir=str(self.folder / "grpo"), eval_data=None)
        train_grpo(start, self.data, grpo, self.rewards, self.env, questions=training, eval_questions=held_out)

    def _questions(self) -> tuple[list[Question], list[Question], list[Question]]:
        """Those to train on, those that choose the checkpoint, and those that are only scored.

        All that can be checked without a model is checked here, so that no phase fails for it hours later.
        """
        self.model.require_local()
        self._require_a_key_for_each_server()
        test = self._test_data().load_labelled()
        questions = self.data.load_labelled(all_videos=False)
        require_earnable(questions, self.model, self.rewards, self.env)
        require_mostly_readable([question.video_path for question in questions], self.env)
        wanted = min(self.config.held_out_share * len(questions), self.config.max_held_out)
        training, held_out = hold_out(questions, wanted, self.grpo.seed)
        shared = {question.video_path for question in questions} & {question.video_path for question in test}
        if shared:
            _announce("Note", f"{len(shared)} videos of eval_data are in data too, such as {min(shared)}")
        return training, held_out, test

    def _test_data(self) -> DataConfig:
        if not self.grpo.eval_data:
            raise InputError("foveate train needs --eval_data, the questions on which the result is scored")
        return self.data.held_out(self.grpo.eval_data)

    def _require_a_key_for_each_server(self) -> None:
        """OPENAI_API_KEY goes to the first server that a phase names, which must be the same in every phase."""
        role = "observer" if self.model.observer_base_url else "judge"
        url = self.model.observer_base_url or self.model.judge_base_url
        own_key = f"{role.upper()}_API_KEY"
        two_servers = url and self.config.teacher_base_url not in (None, url)
        if two_servers and os.environ.get("OPENAI_API_KEY") and not os.environ.get(own_key):
            raise InputError(
                f"OPENAI_API_KEY goes to the teacher; set {own_key} for {url}, to any text if it needs none"
            )

    def _claim(self, settings: Record) -> None:
        """Mark the folder as ours. Once a phase has begun, the record changes only when all have accepted it."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not any(saved_identity(self.folder / phase) for phase in ("dialogues", "sft", "grpo")):
                save_identity(self.folder, settings)
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error}; choose another output_dir") from error

    def _publish(self) -> None:
        checkpoint = published_checkpoint(self.folder / "grpo")
        if checkpoint:
            with disk_advice(self.folder):
                publish(checkpoint, self.folder)

    def _write_dialogues(self, training: Sequence[Question]) -> None:
        from ..training.ranks import run_on_all_ranks

        config = self.config
        count = min(config.dialogue_questions, len(training))
        questions = random.Random(self.grpo.seed).sample(training, count)
        teacher = replace(self.model, model=config.teacher or self.model.model, base_url=config.teacher_base_url)
        guided = config.teacher is None
        sampling = TeacherSampling(seed=self.grpo.seed, **guided_defaults({"guided": guided}))
        if config.teacher_temperature is not None:
            sampling = replace(sampling, temperature=config.teacher_temperature)
        distilling = DistillConfig(
            output_dir=str(self.folder / "dialogues"),
            tries=config.tries,
            min_look_share=config.min_look_share,
            guided=guided,
        )
        # Once SFT has begun, further dialogues would change its data.
        retry_errors = not any((self.folder / "sft").glob("checkpoint-*"))
        run_on_all_ranks(lambda: distill(teacher, self.env, sampling, distilling, questions, retry_errors=retry_errors))
        results = read_record(self.folder / "dialogues" / "results.json")
        require_dialogues(results)
        _announce("Kept", f"{results['dialogues']} dialogues, of which {results['look_share']:.0%} look further")

    def _sft_config(self) -> SftConfig:
        """SFT shares GRPO's LoRA, optimizer and logging, and has a schedule of its own."""
        shared = {field.name: getattr(self.grpo, field.name) for field in fields(TrainConfig)}
        run_name = self.grpo.run_name or self.folder.resolve().name
        own = {
            "output_dir": str(self.folder / "sft"),
            "data": str(self.folder / "dialogues" / "dialogues.jsonl"),
            "dialogues_per_step": self.config.dialogues_per_step,
            "learning_rate": self.config.sft_learning_rate,
            "lr_scheduler_type": "cosine",
            "warmup_steps": 0.03,
            "num_train_epochs": self.config.sft_epochs,
            "max_steps": -1,
            "eval_data": None,
            "load_best_model_at_end": False,
            "resume_from_checkpoint": None,
            "run_name": f"{run_name}-sft",
        }
        return SftConfig(**shared | own)


def _announce(title: str, text: str) -> None:
    rank, _ = rank_and_ranks()
    if rank == 0:
        print(f"{title}: {text}", flush=True)
