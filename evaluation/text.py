"""What the commands print."""

import re
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

from ..storage.records import Record

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COSTS = {"frames": ".1f", "turns": ".2f", "tokens": ".0f", "seconds": ".3f"}


def transcript(record: Record) -> str:
    """An episode turn by turn. A model's text must not steer the terminal."""
    lines = []
    for number, turn in enumerate(record["turns"], 1):
        times = ", ".join(f"{time_s:g} s" for time_s in turn["frame_times_s"]) or "none"
        reports = "".join(f"Observer: {reply}\n" for reply in turn["observer_replies"])
        lines.append(f"Turn {number}, frames: {times}\n{reports}{turn['reply']}\n")
    if answer := record["answer"]:
        option = dict(zip(ascii_uppercase, record["question"]["options"])).get(answer)
        lines.append(f"Answer: {answer}" + (f". {option}" if option else ""))
    if record["interval"]:
        lines.append("Interval: {:g} to {:g} s".format(*record["interval"]))
    return _CONTROLS.sub("\ufffd", "\n".join(lines))


def synopsis(results: Record, folder: str | Path) -> str:
    official = results["official"]
    counts = [f"{results[name]} {name}" for name in ("right", "wrong", "unanswered", "unlabelled") if results[name]]
    lines = {
        "accuracy": "unknown: the answers are hidden" if results["accuracy"] is None else _accuracy(results),
        "questions": f"{results['questions']}: {', '.join([*counts, str(results['errors'])])} errors",
        "each": ", ".join(f"{results[name]:{form}} {name}" for name, form in _COSTS.items()),
        "invalid": f"{results['invalid_rate']:.1%} of replies; {results['free_form']} answers were read from free text",
    }
    if official["metric"] != "accuracy" and official["score"] is not None:
        lines[official["metric"]] = f"{official['score']:.1%}"
    if results["config"].get("judge"):
        lines["judge"] = f"accepted {results['accepted_by_judge']} answers that match no reference"
    if results["looked_inside"] is not None:
        lines["evidence"] = f"{results['looked_inside']:.1%} of the episodes that have some saw a frame of it"
    if grounding := official.get("grounding"):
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
    table = [["run", "accuracy (95% CI)", "errors", *_COSTS, "change", "wins", "losses", "p"]]
    for row in rows:
        change = f"{100 * (row['accuracy'] - rows[0]['accuracy']):+.1f}"
        test = [""] * 4 if row is rows[0] else [change, str(row["wins"]), str(row["losses"]), f"{row['p']:.2g}"]
        costs = [format(row[name], form) for name, form in _COSTS.items()]
        table.append([row["run"], _accuracy(row), str(row["errors"]), *costs, *test])
    lines = [
        markdown_table(table),
        "",
        f"{rows[0]['questions']} questions. p: McNemar's exact test against the first run.",
    ]
    lines += [
        f"Left out: {r['unshared']} questions of {r['run']} that another run lacks." for r in rows if r["unshared"]
    ]
    return "\n".join(lines)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """It also reads well in a terminal. The first row is the header."""
    table = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*table)]
    table.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [" | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
    return "\n".join(f"| {line} |" for line in lines)


def _accuracy(figures: Record) -> str:
    low, high = figures["accuracy_interval"]
    return f"{figures['accuracy']:.1%} ({100 * low:.1f} to {100 * high:.1f})"
