"""What the commands print."""

import re
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

from ..storage.records import Record

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COST_FORMATS = {"frames": ".1f", "turns": ".2f", "tokens": ".0f", "seconds": ".3f"}
"""The costs of an episode that are printed, each with its number format."""


def transcript(record: Record) -> str:
    """Describe an episode turn by turn."""
    lines = []
    for number, turn in enumerate(record["turns"], 1):
        times = ", ".join(f"{time_s:g} s" for time_s in turn["frame_times_s"]) or "none"
        reports = "".join(f"Observer: {reply}\n" for reply in turn["observer_replies"])
        lines.append(f"Turn {number}, frames: {times}\n{reports}{turn['reply']}\n")
    answer = record["answer"]
    if answer:
        options = dict(zip(ascii_uppercase, record["question"]["options"]))
        option = options.get(answer)
        lines.append(f"Answer: {answer}. {option}" if option else f"Answer: {answer}")
    if record["interval"]:
        start_s, end_s = record["interval"]
        lines.append(f"Interval: {start_s:g} to {end_s:g} s")
    # Control characters are replaced so that a model's text cannot steer the terminal.
    return _CONTROL_CHARACTERS.sub("\ufffd", "\n".join(lines))


def synopsis(results: Record, folder: str | Path) -> str:
    """Sum up an evaluation's `results.json` in a few labelled lines."""
    official = results["official"]
    counts = [f"{results[name]} {name}" for name in ("right", "wrong", "unanswered", "unlabelled") if results[name]]
    counts.append(f"{results['errors']} errors")
    lines = {
        "accuracy": "unknown: the answers are hidden" if results["accuracy"] is None else _accuracy(results),
        "questions": f"{results['questions']}: {', '.join(counts)}",
        "each": ", ".join(f"{results[name]:{form}} {name}" for name, form in _COST_FORMATS.items()),
        "invalid": f"{results['invalid_rate']:.1%} of replies; {results['free_form']} answers were read from free text",
    }
    if official["metric"] != "accuracy" and official["score"] is not None:
        lines[official["metric"]] = f"{official['score']:.1%}"
    if results["config"].get("judge"):
        lines["judge"] = f"accepted {results['accepted_by_judge']} answers that match no reference"
    if results["looked_inside"] is not None:
        lines["evidence"] = f"{results['looked_inside']:.1%} of the episodes that have some saw a frame of it"
    grounding = official.get("grounding")
    if grounding:
        lines["grounding"] = ", ".join(f"{name} {grounding[name]:.1%}" for name in ("Acc@GQA", "mIoP", "mIoU"))
    if "note" in official:
        lines["note"] = official["note"]
    if results["left_out"]:
        lines["left out"] = f"{results['left_out']} more questions, whose videos are missing"
    if results["errors"]:
        lines["errors"] = "count against the accuracy; the report shows them, and the same command retries them"
    if "submission" in results:
        lines["submit"] = str(Path(folder, results["submission"]))
    lines["report"] = str(Path(folder, "report.html"))
    return "\n".join(f"{name:<11}{text}" for name, text in lines.items())


def comparison_table(rows: Sequence[Record]) -> str:
    """Lay out the rows that `compare` returns."""
    baseline = rows[0]
    table = [["run", "accuracy (95% CI)", "errors", *_COST_FORMATS, "change", "wins", "losses", "p"]]
    for row in rows:
        costs = [format(row[name], form) for name, form in _COST_FORMATS.items()]
        if row is baseline:
            against_baseline = ["", "", "", ""]
        else:
            change_points = 100 * (row["accuracy"] - baseline["accuracy"])
            against_baseline = [f"{change_points:+.1f}", str(row["wins"]), str(row["losses"]), f"{row['p']:.2g}"]
        table.append([row["run"], _accuracy(row), str(row["errors"]), *costs, *against_baseline])

    lines = [
        markdown_table(table),
        "",
        f"{baseline['questions']} questions. p: McNemar's exact test against the first run.",
    ]
    for row in rows:
        if row["unshared"]:
            lines.append(f"Left out: {row['unshared']} questions of {row['run']} that another run lacks.")
    return "\n".join(lines)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Make a Markdown table that also reads well in a terminal.

    The first row is the header. The first column is aligned left, and the others right.
    """
    header, *body = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    first_width, *other_widths = [max(3, *map(len, column)) for column in zip(header, *body)]
    rule = ["-" * first_width] + ["-" * (width - 1) + ":" for width in other_widths]
    lines = []
    for first_cell, *other_cells in [header, rule, *body]:
        cells = [first_cell.ljust(first_width)]
        cells += [cell.rjust(width) for cell, width in zip(other_cells, other_widths)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _accuracy(figures: Record) -> str:
    low, high = figures["accuracy_interval"]
    return f"{figures['accuracy']:.1%} ({100 * low:.1f} to {100 * high:.1f})"
