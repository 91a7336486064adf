"""The table and the plot of `foveate ablate`."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from ..storage.records import FORMAT_VERSION, Record, read_record, read_records, write_atomically, write_record
from .text import markdown_table

Folders = tuple[Path, Path | None]
"""One seed's evaluation, and the training that led to it, if any."""


class _Column(NamedTuple):
    title: str
    scale: int
    """What a figure is multiplied by before it is shown: 100 for a percentage."""


_COLUMNS = {
    "accuracy": _Column("accuracy, %", 100),
    "frames": _Column("frames", 1),
    "turns": _Column("turns", 1),
    "looked_inside": _Column("looked inside, %", 100),
    "training_accuracy": _Column("right in GRPO, %", 100),
    "training_invalid_rate": _Column("invalid in GRPO, %", 100),
}
_MARKERS = "osD^vP*"


def write_ablation(folder: Path, variants: Mapping[str, Sequence[Folders]]) -> str:
    """Write `results.json`, `table.md` and `accuracy_by_frames.png`, and return the table."""
    figures = {}
    for name, seeds in variants.items():
        figures[name] = [_seed_figures(evaluation, training) for evaluation, training in seeds]
    write_record(folder / "results.json", {"format_version": FORMAT_VERSION, "variants": figures})
    table = _table(figures)
    write_atomically(folder / "table.md", table + "\n")
    _plot(figures, folder / "accuracy_by_frames.png")
    return table


def _seed_figures(evaluation: Path, training: Path | None) -> Record:
    """Collect one seed's figures. Those of its training are means over the steps that logged an accuracy."""
    results = read_record(evaluation / "results.json")
    metrics = read_records(training / "metrics.jsonl") if training else []
    steps = [line for line in metrics if "accuracy" in line]
    if steps:
        results["training_accuracy"] = fmean(step["accuracy"] for step in steps)
        results["training_invalid_rate"] = fmean(step["invalid_rate"] for step in steps)
    return {"seed": results["config"]["seed"]} | {key: results.get(key) for key in (*_COLUMNS, "errors")}


def _table(figures: Mapping[str, Sequence[Record]]) -> str:
    rows = [["variant", "seeds", *(column.title for column in _COLUMNS.values())]]
    errors = 0
    for name, seeds in figures.items():
        cells = [_cell(seeds, key) for key in _COLUMNS]
        rows.append([name, str(len(seeds)), *cells])
        errors += sum(seed["errors"] for seed in seeds)
    table = f"{markdown_table(rows)}\n\nMean ± standard deviation over seeds."
    if errors:
        table += f" {errors} episodes failed with an error and count as wrong; the same command retries them."
    return table


def _mean_and_deviation(seeds: Sequence[Record], key: str) -> tuple[float, float]:
    values = [seed[key] * _COLUMNS[key].scale for seed in seeds]
    deviation = stdev(values) if len(values) > 1 else 0.0
    return fmean(values), deviation


def _cell(seeds: Sequence[Record], key: str) -> str:
    if any(seed[key] is None for seed in seeds):
        return ""
    mean, deviation = _mean_and_deviation(seeds, key)
    return f"{mean:.1f} ± {deviation:.1f}" if len(seeds) > 1 else f"{mean:.1f}"


def _plot(figures: Mapping[str, Sequence[Record]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    for (name, seeds), marker in zip(figures.items(), cycle(_MARKERS)):
        frames, frames_deviation = _mean_and_deviation(seeds, "frames")
        accuracy, accuracy_deviation = _mean_and_deviation(seeds, "accuracy")
        axes.errorbar(
            frames,
            accuracy,
            xerr=frames_deviation,
            yerr=accuracy_deviation,
            marker=marker,
            linestyle="",
            elinewidth=1,
            alpha=0.8,
            label=name.replace("$", r"\$"),  # Matplotlib would read text between dollar signs as a formula.
        )
    axes.set(xlabel="Frames seen", ylabel="Held-out accuracy, %", xlim=(0, None), ylim=(0, 105))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path)
