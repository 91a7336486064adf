"""transformers' `Trainer`, with a step made of packed micro-batches that are sized by tokens."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import IntervalStrategy, PrinterCallback, Trainer, TrainingArguments

from ..engine.out_of_memory import memory_advice
from ..engine.packing import Pack, pack
from ..engine.sequences import Example
from ..env import Question
from ..errors import InputError
from ..evaluation import summarize, trajectory_record
from ..policy import SamplingConfig, roll_out
from ..storage.records import Record
from .budget import available_bytes, choose_budget
from .config import TrainConfig
from .faults import VideoWatch
from .master_weights import MasterWeights, ReplicatedMasterWeights
from .models import TrainingModels
from .progress import Progress
from .ranks import gather, rank, rank_count, zero_settings
from .tracking import log_episodes
from .zero import ZeroMasterWeights

LossSum = Callable[[Pack, list[torch.Tensor]], torch.Tensor]
"""The loss of a pack, given its frames as `PackedLM.logprobs` takes them, summed over its reply tokens."""

_PATIENCE_S = 4 * 3600
"""How long a rank waits for the others, which may be compiling, evaluating or writing."""


def trainer_arguments(config: TrainConfig, models: TrainingModels) -> dict[str, Any]:
    """Our settings as `TrainingArguments` takes them. Precision, sharding and recomputation are ours to handle."""
    if zero_settings():
        os.environ.setdefault("DS_ACCELERATOR", models.lm.device.type)
    known = {field.name for field in fields(TrainingArguments)} - {"gradient_checkpointing"}
    on_cpu = models.lm.device.type == "cpu"
    return {key: value for key, value in asdict(config).items() if key in known} | {
        "report_to": list(config.report_to),
        "use_cpu": on_cpu,
        "ddp_backend": "gloo" if on_cpu and "LOCAL_RANK" in os.environ else None,
        "ddp_timeout": _PATIENCE_S,
        "bf16": False,
        "activation_checkpointing": False,
        "use_cache": True,  # Only written to the saved config, where `generate` reads it.
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "save_strategy": "no",  # Until a run has claimed the folder.
    }


class PackedTrainer(Trainer):
    """Subclasses write `training_step`. Which items a step takes depends on the seed and the step alone."""

    masters: MasterWeights
    steps_per_batch = 1

    def __init__(
        self,
        models: TrainingModels,
        config: TrainConfig,
        *,
        videos: Sequence[str],
        items_per_step: int,
        eval_questions: Sequence[Question] = (),
        **arguments: Any,
    ) -> None:
        """`videos` has the path of each item's video."""
        self.models, self.config, self.eval_questions = models, config, eval_questions
        self.items, self.items_per_step = len(videos), min(len(videos), items_per_step)
        self.videos, self.watch = videos, VideoWatch(len(set(videos)))
        self.unreadable: dict[str, str] = {}
        """This rank's videos that failed in this step, with their errors."""
        self.stopwatch = models.policy.stopwatch
        self.wandb: Any = None
        self._tallies: dict[str, list[Any]] = defaultdict(lambda: [0.0, 0.0])
        # One process uses one GPU. Seeing several, `Trainer` would plan for `DataParallel`, which TRL refuses.
        arguments["args"]._n_gpu = min(arguments["args"].n_gpu, 1)
        super().__init__(model=models.model, processing_class=models.processor, **arguments)
        if self.args.world_size != (launched := int(os.environ.get("WORLD_SIZE", 1))):
            raise InputError(f"{launched} ranks were launched, but they did not join; use `accelerate launch`")
        self.remove_callback(PrinterCallback)
        self.progress = Progress(Path(self.args.output_dir or "")) if rank() == 0 else None
        if self.progress:
            self.add_callback(self.progress)
        if eval_questions:
            self.args.eval_strategy = IntervalStrategy.STEPS

    @property
    def batches_per_epoch(self) -> int:
        return math.ceil(self.items / self.items_per_step)

    def batch_indices(self, batch: int) -> list[int]:
        """This rank's share of a batch. An epoch's last batch is filled up from its beginning."""
        epoch, index = divmod(batch, self.batches_per_epoch)
        order = np.random.default_rng([self.config.seed, epoch]).permutation(self.items)
        chosen = order.take(index * self.items_per_step + np.arange(self.items_per_step), mode="wrap")
        return chosen[rank() :: rank_count()].tolist()

    def make_packs(self, examples: Sequence[Example]) -> list[Pack]:
        lm, sequences = self.models.lm, [example.inputs for example in examples]
        free = available_bytes(lm, self.models.policy.config.gpu_memory_gb)
        if lm.device.type == "cuda":
            frame_loader = self.models.policy.frame_loader
            free -= frame_loader.max_bytes - frame_loader.bytes + self.masters.transient_bytes
        budget = choose_budget(lm, self.config, max(map(len, sequences), default=0), free)
        lm.checkpointed_layers = budget.checkpointed_layers
        if lm.tower:
            lm.tower.tokens_per_pass = budget.tower_tokens
        if self.masters.lockstep:  # A recomputed layer gathers its weights again, which all ranks must do.
            lm.checkpointed_layers = max(gather(budget.checkpointed_layers))
        packs = pack(sequences, budget.tokens)
        self.tally("micro_batches", len(packs))
        return packs

    def backward(self, packs: Sequence[Pack], examples: Sequence[Example], loss_sum: LossSum) -> torch.Tensor:
        """Accumulate the gradient of the loss, averaged over the reply tokens of all packs on all ranks."""
        tokens, counts = zip(*gather((sum(len(example.reply) for example in examples), len(packs))))
        scale = rank_count() / max(sum(tokens), 1)  # Ranks are averaged, so each divides by the mean number of tokens.
        total, idle = torch.zeros((), device=self.args.device), max(1, *counts)
        with memory_advice("updating", "gpu_memory_gb, micro_batch_tokens or max_pixels"):
            for each, features in self._readable(packs, examples):
                loss = self.masters.forward(partial(loss_sum, each, features)) * scale
                with self.stopwatch("backward"):
                    self.masters.backward(loss)
                total, idle = total + loss.detach(), idle - 1
            for _ in range(idle):
                self.masters.idle()
        self._report_videos()
        return total

    def _readable(self, packs: Sequence[Pack], examples: Sequence[Example]) -> Iterator[tuple[Pack, list[Any]]]:
        """Each pack with its frames, less the turns that show a frame which cannot be decoded."""
        frame_loader = self.models.policy.frame_loader
        sequences = [example.inputs for example in examples]
        for loaded in frame_loader.readable(packs, sequences, encoded=not self.models.lm.tower):
            self.unreadable |= {frame.path: str(error) for frame, error in loaded.errors.items()}
            if loaded.pack.paths:
                yield loaded.pack, loaded.features

    def _report_videos(self) -> None:
        paths = [self.videos[i] for i in self.batch_indices(self.state.global_step // self.steps_per_batch)]
        errors = {path: error for part in gather(self.unreadable) for path, error in part.items()}
        outcomes = {path: errors.get(path) for part in gather(paths) for path in part} | errors
        self.unreadable = {}
        for path, error in self.watch.note(outcomes).items():
            if self.progress:
                self.progress.say(f"Skipping a video: {error}")
                entry = {"step": self.state.global_step + 1, "video_path": path, "error": error}
                self.progress.append("skipped.jsonl", [entry])

    def say(self, message: str) -> None:
        """On the first rank alone."""
        if self.progress:
            self.progress.say(message)

    def keep_episodes(self, records: Sequence[Record], step: int) -> None:
        """Store the first rank's `records` as a sample of what the policy did."""
        if self.progress and (records := [{"step": step, "episode": 0} | record for record in records]):
            self.progress.append("trajectories.jsonl", records)
            if self.wandb:
                log_episodes(self.wandb, records)

    def play(self, questions: Sequence[Question]) -> list[Record]:
        """Greedy and unconstrained episodes. The ranks share the work, and each gets all the records."""
        with self.models.sampling() as policy:
            played = roll_out(policy, questions[rank() :: rank_count()], SamplingConfig(constrain=False))
            records = [trajectory_record(trajectory) for trajectory in played]
        return sorted((record for part in gather(records) for record in part), key=lambda r: r["question"]["id"])

    def tally(self, name: str, total: float | torch.Tensor, count: float = 1) -> None:
        """Add to a metric, which is logged as total / count over all steps and ranks since the last log."""
        entry = self._tallies[name]
        entry[0] += total.detach() if isinstance(total, torch.Tensor) else total
        entry[1] += count

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            steps = self.config.logging_steps
            own = [(name, float(total), count) for name, (total, count) in self._tallies.items()]
            own += [(f"time/{phase}", seconds, steps) for phase, seconds in self.stopwatch.take().items()]
            self._tallies.clear()
            logs |= _means(entry for part in gather(own) for entry in part)
            logs["skipped_videos"] = len(self.watch.failed)
            logs["skipped_steps"] = self.state.global_step - self.masters.updates
        Trainer.log(self, logs, start_time)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        figures = summarize(self.play(self.eval_questions))
        metrics: dict[str, Any] = {f"eval_{key}": n for key, n in figures.items() if isinstance(n, int | float)}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def get_train_dataloader(self) -> DataLoader[Any]:
        """Only counts the steps of an epoch."""
        return DataLoader([{}] * self.batches_per_epoch * self.steps_per_batch, batch_size=1)  # pyright: ignore

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """The masters take the real optimizer. `Trainer` gets one that only carries the learning rate."""
        weights = {name: weight for name, weight in self.models.network.named_parameters() if weight.requires_grad}
        parts = weights, super().create_optimizer(model), self.config.max_grad_norm
        with memory_advice("making the optimizer", "the number of trained weights (each takes 18 bytes)"):
            zero = zero_settings()
            self.masters = ZeroMasterWeights(*parts, self.models.lm, zero) if zero else ReplicatedMasterWeights(*parts)
            self.masters.settle(0)
        self.optimizer = torch.optim.SGD([torch.zeros(())], self.config.learning_rate)
        return self.optimizer

    def _wrap_model(self, model: Any, *_: Any, **__: Any) -> torch.nn.Module:
        """Anything but the model itself keeps `Trainer` from adding DDP; the masters average the ranks."""
        return torch.nn.ModuleList([model])

    def _clip_grad_norm(self, model: Any) -> None:
        """Part of the masters' step."""

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> float:
        """`Trainer` calls this once a step, after the backward passes."""
        with self.stopwatch("optimizer"), memory_advice("stepping", "the number of trained weights"):
            norm = self.masters.step(self._get_learning_rate())
        if not math.isfinite(norm):
            self.say(f"Step {self.state.global_step + 1} changed no weight: its gradient was not finite")
        return norm


def _means(entries: Iterable[tuple[str, float, float]]) -> dict[str, float]:
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for name, total, count in entries:
        sums[name] += total, count
    return {name: float(total / count) for name, (total, count) in sums.items() if count}
