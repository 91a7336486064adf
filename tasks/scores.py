"""Each benchmark's official score, and the file to submit where its answers are hidden."""

import csv
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from ..env import Question
from ..env.question import Span

Answers = Mapping[str, str | None]
"""By question id: a letter, or an open-ended question's text. A missing id or None is a wrong answer."""
Spans = Mapping[str, Span | None]

_NOTES = {
    "nextqa_oe": "Not the official score, WUPS, which gives partial credit, except on types DB and DC.",
    "mmvu": "The official score has GPT-4o judge every answer, with a prompt of its own.",
    "videommmu": "The official scorer rounds the numbers in open answers, and this one does not.",
    "mlvu": "M-Avg covers the multiple-choice tasks. The open-ended ones are right or wrong here, and not rated.",
    "egoschema": "Scored on the questions whose answers are public.",
}


def official_scores(
    questions: Sequence[Question], answers: Answers, spans: Spans | None = None, accepted: Collection[str] = ()
) -> dict[str, Any]:
    """Score as the benchmark does, except that an unanswered question is always wrong and never left out.

    `score` is the headline `metric` as a fraction, or None if the answers are hidden. `breakdown` holds `correct`,
    `questions` and `accuracy` by dimension and category. Given the predicted `spans` in seconds by question id,
    `grounding` holds NExT-GQA's measures over the questions that have evidence. `accepted` has the ids of the answers
    that a judge found right.
    """
    right = {q.id for q in questions if q.is_correct(answers.get(q.id))}.union(accepted)
    benchmark = _benchmark(questions)
    groups: dict[str, dict[str, list[Question]]] = defaultdict(lambda: defaultdict(list))
    for question in questions:
        for dimension, value in question.categories:
            groups[dimension][value].append(question)
    total = _tally(_scored(questions), right)
    scores = {
        "benchmark": benchmark,
        "metric": "accuracy",
        "score": total["accuracy"],
        "correct": total["correct"],
        "scored": total["questions"],
        "questions": len(questions),
        "unlabelled": sum(question.answer is None for question in questions),
        "breakdown": {
            dimension: {value: _tally(values[value], right) for value in sorted(values)}
            for dimension, values in groups.items()
        },
    }
    if benchmark == "mlvu":
        tasks = [_tally(task, right)["accuracy"] for task in groups["task"].values() if task[0].options]
        scores |= {"metric": "M-Avg", "score": fmean(tasks) if tasks and None not in tasks else None}
    if benchmark in _NOTES:
        scores["note"] = _NOTES[benchmark]
    if spans is not None and (grounded := [question for question in questions if question.evidence]):
        scores["grounding"] = _grounding(grounded, right, spans)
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


def _tally(questions: Sequence[Question], right: Collection[str]) -> dict[str, Any]:
    correct = sum(question.id in right for question in questions)
    labelled = any(question.answer is not None for question in questions)
    return {"correct": correct, "questions": len(questions), "accuracy": correct / len(questions) if labelled else None}


def _grounding(questions: Sequence[Question], right: Collection[str], spans: Spans) -> dict[str, float]:
    iou, iop = zip(*(question.overlap(spans.get(question.id)) for question in questions))
    scores = {"questions": len(questions)} | {"mIoU": fmean(iou), "mIoP": fmean(iop)}
    for name, values in (("IoU", iou), ("IoP", iop)):
        scores |= {f"{name}@{least}": fmean(value >= least for value in values) for least in (0.3, 0.5)}
    return scores | {"Acc@GQA": fmean(q.id in right and value >= 0.5 for q, value in zip(questions, iop))}
