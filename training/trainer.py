"""transformers' `Trainer`, with a step made of packed micro-batches that are sized by tokens."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch.utils.data import DataLoader
from transformers import IntervalStrategy, Trainer, TrainingArguments

from ..env import Question
from ..evaluation import summarize, trajectory_record
from ..policy import SamplingConfig, roll_out
from ..policy.checkpoint import save_agent
from ..policy.packing import Pack, pack
from ..policy.renderer import Example
from .budget import available_bytes, choose_budget
from .config import TrainConfig
from .learner import Learner
from .masters import MasterWeights
from .progress import Progress


def trainer_arguments(config: TrainConfig, learner: Learner) -> dict[str, Any]:
    """Our settings as `TrainingArguments` takes them. Precision and recomputation are ours to handle."""
    known = {field.name for field in fields(TrainingArguments)} - {"gradient_checkpointing"}
    return {key: value for key, value in asdict(config).items() if key in known} | {
        "report_to": list(config.report_to),
        "use_cpu": learner.decoder.device.type == "cpu",
        "bf16": False,
        "activation_checkpointing": False,
        "use_cache": True,  # Only written to the saved config, where `generate` reads it.
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
    }


class PackedTrainer(Trainer):
    """Subclasses write `training_step`. Which items a step takes depends on the seed and the step alone."""

    def __init__(
        self,
        learner: Learner,
        config: TrainConfig,
        *,
        items: int,
        items_per_step: int,
        eval_questions: Sequence[Question] = (),
        **arguments: Any,
    ) -> None:
        self.learner, self.config, self.eval_questions = learner, config, eval_questions
        self.items, self.items_per_step = items, min(items, items_per_step)
        self.stopwatch = learner.policy.stopwatch
        self._tallies: dict[str, list[Any]] = defaultdict(lambda: [0.0, 0.0])
        super().__init__(model=learner.model, processing_class=learner.processor, **arguments)
        Progress.replace_default(self)
        if eval_questions:
            self.args.eval_strategy = IntervalStrategy.STEPS

    def fit(self) -> None:
        """Train, and leave the model in `output_dir`."""
        self.train(resume_from_checkpoint=self.config.resume_from_checkpoint)
        self.save_model()

    @property
    def batches_per_epoch(self) -> int:
        return math.ceil(self.items / self.items_per_step)

    def batch_indices(self, batch: int) -> list[int]:
        """This rank's share of a batch. An epoch's last batch is filled up from its beginning."""
        epoch, index = divmod(batch, self.batches_per_epoch)
        order = np.random.default_rng([self.config.seed, epoch]).permutation(self.items)
        chosen = order.take(index * self.items_per_step + np.arange(self.items_per_step), mode="wrap")
        return chosen[self.args.process_index :: self.args.world_size].tolist()

    def make_packs(self, examples: Sequence[Example]) -> list[Pack]:
        decoder, sequences = self.learner.decoder, [example.inputs for example in examples]
        free = available_bytes(decoder, self.learner.policy.config.gpu_memory_gb)
        if decoder.device.type == "cuda":
            encoder = self.learner.policy.encoder
            free -= encoder.max_bytes - encoder.bytes + self._unallocated_optimizer_bytes()
        budget = choose_budget(decoder, self.config, max(map(len, sequences), default=0), free)
        decoder.checkpointed_layers = budget.checkpointed_layers
        packs = pack(sequences, budget.tokens)
        self.tally("micro_batches", len(packs))
        return packs

    def backward(
        self, packs: Sequence[Pack], tokens: int, loss_sum: Callable[[Pack, list[torch.Tensor]], torch.Tensor]
    ) -> torch.Tensor:
        """Accumulate the gradient of the loss, averaged over the reply tokens of all packs on all ranks."""
        # Ranks are averaged, so each divides by the mean number of tokens.
        scale = self.args.world_size / max(sum(gather_object([tokens])), 1)
        total = torch.zeros((), device=self.args.device)
        for each, features in self.learner.policy.encoder.stream(packs):
            loss = self.model(compute=partial(loss_sum, each, features)) * scale  # pyright: ignore[reportOptionalCall]
            with self.stopwatch("backward"):
                loss.backward()
            total += loss.detach()
        return total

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
            logs |= _means(gather_object(own))
        Trainer.log(self, logs, start_time)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        share = self.eval_questions[self.args.process_index :: self.args.world_size]
        with self.learner.sampling() as policy:
            records = [trajectory_record(t) for t in roll_out(policy, share, SamplingConfig(constrain=False))]
        figures = summarize(gather_object(records))
        metrics = {f"eval_{name}": value for name, value in figures.items() if value is not None}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def get_train_dataloader(self) -> DataLoader[Any]:
        """Only counts the steps of an epoch."""
        return DataLoader([{}] * self.steps_per_epoch, batch_size=1)  # pyright: ignore[reportArgumentType]

    @property
    def steps_per_epoch(self) -> int:
        return self.batches_per_epoch

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        optimizer = super().create_optimizer(model)
        self.masters = MasterWeights(optimizer)
        return optimizer

    def _unallocated_optimizer_bytes(self) -> int:
        """Adam allocates its two moments at its first step."""
        started = self.optimizer is None or bool(getattr(self.optimizer, "state", True))
        return 0 if started else 2 * sum(master.nbytes for master in self.masters.masters)

    def _wrap_model(self, model: Any, *_: Any, **__: Any) -> torch.nn.Module:
        """Anything but the model itself keeps `Trainer` from adding DDP; `MasterWeights` averages the ranks."""
        return torch.nn.ModuleList([model])

    def _clip_grad_norm(self, model: Any) -> None:
        """Done by `_get_grad_norm`, which is called also when clipping is off."""

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> torch.Tensor:
        norm = self.masters.finish_gradients(self.config.max_grad_norm)
        self.tally("skipped_steps", float(not norm.isfinite()))
        return norm

    def _load_from_checkpoint(self, *_: Any, **__: Any) -> None:
        """The optimizer's state holds every trained weight, in fp32 and free of renamed keys."""

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        super()._save(output_dir, state_dict)
        if self.args.should_save:
            save_agent(self.learner.policy.env_config, Path(output_dir or self.config.output_dir))


def _means(entries: Iterable[tuple[str, float, float]]) -> dict[str, float]:
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for name, total, count in entries:
        sums[name] += total, count
    return {name: float(total / count) for name, (total, count) in sums.items() if count}
