"""A progress bar with the main metrics, and all of them in `metrics.jsonl`."""

import json
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback

_SHOWN = ("loss", "reward", "accuracy", "turns", "frames", "invalid_rate", "kl")


class Progress(TrainerCallback):
    bar: "tqdm[Any] | None" = None

    @classmethod
    def replace_default(cls, trainer: Trainer) -> None:
        trainer.remove_callback(PrinterCallback)
        if trainer.args.should_save:
            trainer.add_callback(cls())

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.path = Path(args.output_dir, "metrics.jsonl")
        # After a resume, the steps since the checkpoint will be logged again.
        self.path.write_text("".join(json.dumps(entry) + "\n" for entry in state.log_history))
        self.bar = tqdm(
            initial=state.global_step, total=state.max_steps, unit="step", dynamic_ncols=True, mininterval=1
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if self.bar is None:
            return
        with self.path.open("a") as file:
            print(json.dumps(state.log_history[-1]), file=file)
        if "loss" in logs:
            self.bar.set_postfix({name: f"{logs[name]:.3g}" for name in _SHOWN if name in logs}, refresh=False)
        elif evaluated := [f"{name} {value:.3g}" for name, value in logs.items() if name.startswith("eval_")]:
            self.bar.write(f"step {state.global_step}: {', '.join(evaluated)}")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
