"""`foveate check`: is the fast path right on this model and this device?"""

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..env import EnvConfig, Observation, Question, VideoEnv, write_video
from ..env.protocol import select_reply
from ..errors import InputError
from ..policy import ModelConfig, load_policy
from ..settings import Settings
from .arguments import parse

if TYPE_CHECKING:
    from ..policy.local import LocalPolicy

TOLERANCES = {
    "torch.float32": {"token_mismatches": 0, "logprobs": 1e-3, "sampler": 1e-3, "margins": 1e-3, "gradients": 1e-3},
    "torch.bfloat16": {"token_mismatches": 0, "logprobs": 0.1, "sampler": 0.1, "margins": 0.25, "gradients": 0.25},
}
"""Rounding alone stays below these in a deep model; a wrong mask, position or frame does not."""


@dataclass(frozen=True, kw_only=True)
class Check(Settings):
    train_vision: bool = False
    """Compare the vision tower's gradients too."""


def main(argv: Sequence[str]) -> None:
    model, env, options = parse("foveate check", [ModelConfig, EnvConfig, Check], argv)
    report = check(load_policy(model, env), options.train_vision)
    print(json.dumps({"rank": int(os.environ.get("RANK", 0)), **report}, indent=2))
    if report["failed"]:
        raise InputError(
            f"the fast path differs from plain transformers in {', '.join(report['failed'])}; do not train like this. "
            "Try --compile false, and --bf16 false to tell rounding from a fault"
        )


def check(policy: "LocalPolicy | Any", train_vision: bool = False) -> dict[str, Any]:
    import torch

    from ..policy.parity import measure_parity

    lm = policy.lm
    # Gradients that reach the first layer have passed through all the others, and a few weights fit any card.
    layers = lm.body.layers
    weights = [w for layer in {layers[0], layers[-1]} for w in layer.parameters() if w.ndim == 2]
    if train_vision:
        matrices = [w for w in policy.frame_loader.tower.weights if w.ndim > 1]
        weights += matrices[:4] + matrices[4:][-2:]
    for weight in weights:
        weight.requires_grad_()
    lm.checkpointed_layers = len(layers) // 2
    with tempfile.TemporaryDirectory() as folder:
        parity = asdict(
            measure_parity(policy, sample_observations(Path(folder), policy.env_config, policy.cost), weights)
        )
    on_gpu = lm.device.type == "cuda"
    limits = TOLERANCES[str(lm.dtype)]
    return {
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "dtype": str(lm.dtype),
        "compiled": lm.compiled,
        "differences": parity,
        "tolerances": limits,
        "peak_memory_gb": torch.cuda.max_memory_allocated() / 2**30 if on_gpu else _peak_host_gb(),
        "failed": [name for name, value in parity.items() if not value <= limits[name]],
    }


def sample_observations(folder: Path, config: EnvConfig, cost: Any) -> list[Observation]:
    """Two turns on each of two videos of different shapes."""
    rng, observations = np.random.default_rng(0), []
    for name, (width, height) in {"wide": (320, 176), "tall": (144, 256)}.items():
        blocks = rng.integers(0, 256, (12, height // 16, width // 16, 3), np.uint8)
        write_video(folder / f"{name}.mp4", blocks.repeat(16, 1).repeat(16, 2), fps=1)
        options = ("It is red", "It is blue", "It changes")
        question = Question(id=name, video_path=f"{folder}/{name}.mp4", question="What is its colour?", options=options)
        env = VideoEnv([question], config, cost)
        observations.append(env.reset()[0])
        if not observations[-1].must_answer:
            observations.append(env.step(select_reply([0], "P: some O: squares H: none U: all R: look"))[0])
    return observations


def _peak_host_gb() -> float:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
