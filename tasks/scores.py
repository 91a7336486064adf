"""Each benchmark's official score, and the file to submit where its answers are hidden."""

import csv
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from ..env import Question

Answers = Mapping[str, str | None]
"""By question id: a letter, or an open-ended question's text. A missing id or None is a wrong answer."""
Span = tuple[float, float]

_NOTES = {
    "nextqa_oe": "Exact match. The official score is WUPS, which gives partial credit, except on types DB and DC.",
    "mmvu": "Letters and exact match. The official score has GPT-4o judge every answer.",
    "videommmu": "Open answers are scored by exact match; the official scorer also rounds numbers.",
    "mlvu": "M-Avg covers the multiple-choice tasks. The open-ended ones need a judge and show exact match.",
    "egoschema": "Scored on the questions whose answers are public.",
}


def official_scores(
    questions: Sequence[Question], answers: Answers, spans: Mapping[str, Span] | None = None
) -> dict[str, Any]:
    """Score as the benchmark does, except that an unanswered question is always wrong and never left out.

    `score` is the headline `metric` as a fraction, or None if the answers are hidden. `breakdown` holds `correct`,
    `questions` and `accuracy` by dimension and category. Given the predicted `spans` in seconds by question id,
    `grounding` holds NExT-GQA's measures over the questions that have evidence.
    """
    benchmark = _benchmark(questions)
    groups: dict[str, dict[str, list[Question]]] = defaultdict(lambda: defaultdict(list))
    for question in questions:
        for dimension, value in question.categories:
            groups[dimension][value].append(question)
    total = _tally(_scored(questions), answers)
    scores = {
        "benchmark": benchmark,
        "metric": "accuracy",
        "score": total["accuracy"],
        "correct": total["correct"],
        "scored": total["questions"],
        "questions": len(questions),
        "unlabelled": sum(question.answer is None for question in questions),
        "breakdown": {
            dimension: {value: _tally(values[value], answers) for value in sorted(values)}
            for dimension, values in groups.items()
        },
    }
    if benchmark == "mlvu":
        tasks = [_tally(task, answers)["accuracy"] for task in groups["task"].values() if task[0].options]
        scores |= {"metric": "M-Avg", "score": fmean(tasks) if tasks and None not in tasks else None}
    if benchmark in _NOTES:
        scores["note"] = _NOTES[benchmark]
    if spans is not None and (grounded := [question for question in questions if question.evidence]):
        scores["grounding"] = _grounding(grounded, answers, spans)
    return scores


def write_submission(questions: Sequence[Question], answers: Answers, output_dir: str | Path) -> Path | None:
    """Write `submission.json` in the benchmark's own form if it hides answers, and return its path."""
    if len(_scored(questions)) == len(questions):
        return None
    path = Path(output_dir) / "submission.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    given = {question.id: answers.get(question.id) or "" for question in questions}
    content: Any = given
    if (benchmark := _benchmark(questions)) == "egoschema":
        content = {uid: ascii_uppercase.find(letter or "?") for uid, letter in given.items()}
        with path.with_suffix(".csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("q_uid", "answer"), *content.items()])
    elif benchmark == "mlvu":
        content = [
            {"question_id": q.id, "question_type": dict(q.categories).get("task"), "option": given[q.id]}
            for q in questions
        ]
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    return path


def _benchmark(questions: Sequence[Question]) -> str | None:
    names = {question.benchmark for question in questions}
    return names.pop() if len(names) == 1 else None


def _scored(questions: Sequence[Question]) -> Sequence[Question]:
    """Only EgoSchema hides part of a file's answers. Elsewhere a stray unlabelled row stays in the denominator."""
    labelled = [question for question in questions if question.answer is not None]
    return questions if labelled and _benchmark(questions) != "egoschema" else labelled


def _tally(questions: Sequence[Question], answers: Answers) -> dict[str, Any]:
    correct = sum(question.is_correct(answers.get(question.id)) for question in questions)
    labelled = any(question.answer is not None for question in questions)
    return {"correct": correct, "questions": len(questions), "accuracy": correct / len(questions) if labelled else None}


def _grounding(questions: Sequence[Question], answers: Answers, spans: Mapping[str, Span]) -> dict[str, float]:
    overlaps = [[_overlap(spans.get(q.id), true) for true in q.evidence] for q in questions]
    iou, iop = ([max(pair[side] for pair in pairs) for pairs in overlaps] for side in (0, 1))
    scores = {"questions": len(questions)} | {"mIoU": fmean(iou), "mIoP": fmean(iop)}
    for name, values in (("IoU", iou), ("IoP", iop)):
        scores |= {f"{name}@{least}": fmean(value >= least for value in values) for least in (0.3, 0.5)}
    grounded = [q.is_correct(answers.get(q.id)) and value >= 0.5 for q, value in zip(questions, iop)]
    return scores | {"Acc@GQA": fmean(grounded)}


def _overlap(predicted: Span | None, true: Span) -> tuple[float, float]:
    """Intersection over the union, and over the prediction. An instant inside the true span has an IoP of 1."""
    if predicted is None:
        return 0.0, 0.0
    start, end = sorted(predicted)
    if start == end:
        return 0.0, float(true[0] <= start <= true[1])
    shared = max(0.0, min(end, true[1]) - max(start, true[0]))
    return shared / (max(end, true[1]) - min(start, true[0])), shared / (end - start)
