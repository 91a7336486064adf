"""The table and the plot of `foveate ablate`."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from statistics import fmean, stdev

from ..storage.records import FORMAT_VERSION, Record, read_record, read_records, write_atomically, write_record
from .text import markdown_table

Folders = tuple[Path, Path | None]
"""One seed's evaluation, and the training that led to it, if any."""

_COLUMNS = {
    "accuracy": ("accuracy, %", 100),
    "frames": ("frames", 1),
    "turns": ("turns", 1),
    "looked_inside": ("looked inside, %", 100),
    "training_accuracy": ("right in GRPO, %", 100),
    "training_invalid_rate": ("invalid in GRPO, %", 100),
}


def write_ablation(folder: Path, variants: Mapping[str, Sequence[Folders]]) -> str:
    """Write `results.json`, `table.md` and `accuracy_by_frames.png`, and return the table."""
    runs = {name: [_figures(*folders) for folders in seeds] for name, seeds in variants.items()}
    write_record(folder / "results.json", {"format_version": FORMAT_VERSION, "variants": runs})
    rows = [["variant", "seeds", *(title for title, _ in _COLUMNS.values())]]
    rows += [[name, str(len(seeds)), *(_cell(seeds, key) for key in _COLUMNS)] for name, seeds in runs.items()]
    table = f"{markdown_table(rows)}\n\nMean ± standard deviation over seeds."
    if errors := sum(seed["errors"] for seeds in runs.values() for seed in seeds):
        table += f" {errors} episodes failed with an error and count as wrong; the same command retries them."
    write_atomically(folder / "table.md", table + "\n")
    _plot(runs, folder / "accuracy_by_frames.png")
    return table


def _figures(evaluation: Path, training: Path | None) -> Record:
    results = read_record(evaluation / "results.json")
    steps = [line for line in read_records(training / "metrics.jsonl") if "accuracy" in line] if training else []
    results |= {f"training_{key}": fmean(step[key] for step in steps) for key in ("accuracy", "invalid_rate") if steps}
    return {"seed": results["config"]["seed"]} | {key: results.get(key) for key in (*_COLUMNS, "errors")}


def _spread(seeds: Sequence[Record], key: str) -> tuple[float, float]:
    values = [seed[key] * _COLUMNS[key][1] for seed in seeds]
    return fmean(values), stdev(values) if values[1:] else 0.0


def _cell(seeds: Sequence[Record], key: str) -> str:
    if any(seed[key] is None for seed in seeds):
        return ""
    mean, deviation = _spread(seeds, key)
    return f"{mean:.1f} ± {deviation:.1f}" if seeds[1:] else f"{mean:.1f}"


def _plot(runs: Mapping[str, Sequence[Record]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    for (name, seeds), marker in zip(runs.items(), cycle("osD^vP*")):
        (x, dx), (y, dy) = _spread(seeds, "frames"), _spread(seeds, "accuracy")
        axes.errorbar(
            x, y, dy, dx, marker=marker, linestyle="", elinewidth=1, alpha=0.8, label=name.replace("$", r"\$")
        )
    axes.set(xlabel="Frames seen", ylabel="Held-out accuracy, %", xlim=(0, None), ylim=(0, 105))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path)
