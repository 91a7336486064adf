"""Settings of both training stages. Keys have the names and meanings of transformers' `TrainingArguments` and TRL."""

from dataclasses import dataclass
from typing import Literal

from ..errors import require_at_least


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    output_dir: str
    """Receives the final model, with `checkpoint-N` folders inside. The same command again continues the run."""
    learning_rate: float = 1e-6
    lr_scheduler_type: Literal["linear", "cosine", "constant", "constant_with_warmup"] = "linear"
    warmup_steps: float = 0
    """A number of steps or, below 1, a share of all steps."""
    weight_decay: float = 0.0
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-8
    max_grad_norm: float = 1.0
    """0 turns clipping off."""
    num_train_epochs: float = 1
    max_steps: int = -1
    """If positive, the number of updates, in place of num_train_epochs."""
    seed: int = 0
    micro_batch_tokens: int | None = None
    """Tokens in one forward pass. It changes speed and memory, not the update. Default: what fits."""
    gradient_checkpointing: bool | None = None
    """Recompute layers in the backward pass. Default: only as many as memory demands."""
    use_peft: bool | None = None
    """Train a LoRA. Default: only if the model is one, which is then trained further; false merges it first."""
    lora_r: int = 32
    lora_alpha: int = 64
    lora_target_modules: tuple[str, ...] = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
    """Names within the language model's layers."""
    train_vision: bool = False
    """Train the vision tower and its projector too; with a LoRA, adapt all their linear layers. Updates are slower."""
    logging_steps: int = 1
    save_steps: int = 100
    save_total_limit: int | None = 2
    resume_from_checkpoint: str | None = None
    """A checkpoint of another run to go on from, with the same model but any other settings."""
    eval_data: str | None = None
    """Questions for greedy, unconstrained evaluation. Read like data, less answers_file and max_questions."""
    eval_steps: int = 50
    trajectory_steps: int = 10
    """Every so many steps, one question's episodes are kept in `trajectories.jsonl`."""
    report_to: tuple[str, ...] = ()
    """Trackers, such as wandb or tensorboard."""
    run_name: str | None = None

    def __post_init__(self) -> None:
        require_at_least(self, 0, "learning_rate", "warmup_steps", "weight_decay", "max_grad_norm", "seed")
        require_at_least(self, 0, "num_train_epochs", "adam_epsilon", strictly=True)
        counts = ("micro_batch_tokens", "lora_r", "lora_alpha", "logging_steps", "save_steps", "save_total_limit")
        require_at_least(self, 1, *counts, "eval_steps", "trajectory_steps")
