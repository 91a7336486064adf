"""`foveate distill`: a teacher model writes the dialogues for SFT."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..env import EnvConfig, VideoEnv
from ..policy import ModelConfig
from ..sft.config import DistillConfig, TeacherSampling, guided_defaults
from ..sft.distill import distill, require_dialogues
from ..tasks import DataConfig
from .arguments import parse


def main(argv: Sequence[str]) -> None:
    classes = [ModelConfig, DataConfig, DistillConfig, EnvConfig, TeacherSampling]
    model, data, config, env, sampling = parse("foveate distill", classes, argv, defaults=guided_defaults)
    questions = data.weighted(data.load_labelled())
    VideoEnv(questions, env)  # An agent that does not exist is refused before the model loads.
    results = distill(model, env, sampling, config, questions)
    if not results:  # Another rank is still at work.
        return
    print(_synopsis(results, Path(config.output_dir)))
    require_dialogues(results)


def _synopsis(results: dict[str, Any], folder: Path) -> str:
    lines = {
        "yield": f"{results['dialogues']} dialogues from {results['questions']} questions ({results['yield']:.1%})",
        "look": f"{results['look_share']:.1%} look first; the floor dropped {results['dropped_for_floor']} that do not",
        **{name: ", ".join(f"{n:,} {key}" for key, n in results[name].items()) for name in ("tries", "tokens")},
        "dialogues": str(folder / "dialogues.jsonl"),
    }
    if results["errors"]:
        lines["errors"] = f"{results['errors']}, described in attempts.jsonl; the same command retries them"
    return "\n".join(f"{name:<11}{text}" for name, text in lines.items())
