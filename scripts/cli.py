"""The `foveate` command. A command's module is imported only when it runs, so that help is instant."""

import importlib
import sys
from collections.abc import Sequence

COMMANDS = {
    "demo": ("demo:main", "train a tiny model on synthetic videos, in minutes and without a GPU"),
    "train": ("pipeline:main", "go from a question file to a trained policy, scored beside its baselines"),
    "ask": ("commands:ask", "answer one question about a video"),
    "eval": ("commands:evaluate", "run a model over a question file"),
    "compare": ("commands:compare", "set evaluations side by side, with a paired test"),
    "report": ("commands:report", "write a run's report.html again, with more of its frames"),
    "questions": ("commands:questions", "print a question file as it is understood"),
    "distill": ("distill:main", "have a teacher model write dialogues for SFT"),
    "dialogues": ("commands:dialogues", "write scripted dialogues that teach the reply format"),
    "train_sft": ("train:sft", "fine-tune on dialogues"),
    "train_grpo": ("train:grpo", "optimize the EAGER reward"),
    "ablate": ("ablate:main", "run the papers' ablations over several seeds, into a table and a plot"),
    "merge": ("merge:main", "fold a LoRA into its base model"),
    "check": ("check:main", "compare the fast path with plain transformers on your model and device"),
    "bench": ("bench:main", "time foveate against its peers"),
}


def main(argv: Sequence[str] | None = None) -> None:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name not in COMMANDS:
        lines = [f"  {command:<12}{text}" for command, (_, text) in COMMANDS.items()]
        usage = "\n".join(["usage: foveate COMMAND [--config FILE] [--key value]...", "", *lines])
        if name not in ("-h", "--help"):
            sys.exit(f"foveate: no command {name!r}\n{usage}")
        print(f"{usage}\n\n`foveate COMMAND --help` lists a command's keys.")
        return

    from ..env import VideoError
    from ..errors import InputError
    from ..process import configure_process

    configure_process()
    module, function = COMMANDS[name][0].split(":")
    try:
        getattr(importlib.import_module(f"{__package__}.{module}"), function)(arguments)
    except (InputError, VideoError) as error:
        sys.exit(f"foveate {name}: {error}")


if __name__ == "__main__":
    main()
