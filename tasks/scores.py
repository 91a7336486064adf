"""Each benchmark's official score, and the file to submit where its answers are hidden."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from typing import Any

from ..env import Question
from ..env.question import Span
from ..files import whole_file, write_atomically

Answers = Mapping[str, str | None]
"""By question id: a letter, or an open-ended question's text. A missing id or None is a wrong answer."""
Spans = Mapping[str, Span | None]

_FORMULA_START = re.compile(r"(?:^|[;\t\r\n])(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
"""Where a formula could start. In many languages, a spreadsheet begins a new cell at a semicolon."""
_NOTES = {
    "nextqa_oe": "Not the official score, WUPS, which gives partial credit, except on types DB and DC.",
    "mmvu": "The official score has GPT-4o judge every answer, with a prompt of its own.",
    "videommmu": "The official scorer rounds the numbers in open answers, and this one does not.",
    "mlvu": "M-Avg covers the multiple-choice tasks. The open-ended ones are right or wrong here, and not rated.",
}


def official_scores(
    questions: Sequence[Question], answers: Answers, spans: Spans | None = None, accepted: Collection[str] = ()
) -> dict[str, Any]:
    """Score as the benchmark does, except that an unanswered question is always wrong and never left out.

    Only labelled questions count. `score` is the headline `metric` as a fraction, or None if all answers are hidden.
    `breakdown` holds `correct`, `questions` and `accuracy` by dimension and category. Given the predicted `spans` in
    seconds by question id, `grounding` holds NExT-GQA's measures over the questions that have evidence. `accepted` has
    the ids of the answers that a judge found right.
    """
    right_ids = {question.id for question in questions if question.is_correct(answers.get(question.id))}
    right_ids.update(accepted)
    labelled = [question for question in questions if question.answer is not None]
    benchmark = _benchmark(labelled or questions)
    by_category = _by_category(labelled)
    breakdown = {}
    for dimension, groups in by_category.items():
        breakdown[dimension] = {value: _tally(groups[value], right_ids) for value in sorted(groups)}
    total = _tally(labelled, right_ids)
    scores = {
        "benchmark": benchmark,
        "metric": "accuracy",
        "score": total["accuracy"],
        "correct": total["correct"],
        "scored": total["questions"],
        "questions": len(questions),
        "unlabelled": len(questions) - len(labelled),
        "breakdown": breakdown,
    }
    if benchmark == "mlvu":
        scores["metric"] = "M-Avg"
        tasks = by_category.get("task", {}).values()
        scores["score"] = _mean_accuracy([task for task in tasks if task[0].options], right_ids)
    elif benchmark == "star" and "type" in by_category:
        scores["metric"] = "mean"
        scores["score"] = _mean_accuracy(by_category["type"].values(), right_ids)
    if benchmark in _NOTES:
        scores["note"] = _NOTES[benchmark]
    with_evidence = [question for question in labelled if question.evidence]
    if spans is not None and with_evidence:
        scores["grounding"] = _grounding(with_evidence, right_ids, spans)
    return scores


def write_submission(questions: Sequence[Question], answers: Answers, output_dir: str | Path) -> Path | None:
    """Write the answers to the unlabelled questions in their benchmark's own form, and return the file's path."""
    hidden = [question for question in questions if question.answer is None]
    if not hidden:
        return None
    benchmark = _benchmark(hidden)
    submitted = hidden
    if benchmark == "egoschema":  # Its server wants the public questions too.
        submitted = [question for question in questions if question.benchmark == benchmark]
    path = Path(output_dir) / "submission.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    given = {question.id: answers.get(question.id) or "" for question in submitted}
    content: Any = given
    if benchmark == "egoschema":
        # EgoSchema takes each option's index, and -1 stands for no answer.
        content = {uid: ascii_uppercase.find(letter) if letter else -1 for uid, letter in given.items()}
        with whole_file(path.with_suffix(".csv")) as file:
            writer = csv.writer(file)
            writer.writerow(("q_uid", "answer"))
            writer.writerows((_as_text_cell(uid), index) for uid, index in content.items())
    elif benchmark == "mlvu":
        content = [
            {
                "question_id": question.id,
                "question_type": dict(question.categories).get("task"),
                "option": given[question.id],
            }
            for question in submitted
        ]
    write_atomically(path, json.dumps(content, indent=1) + "\n")
    return path


def _as_text_cell(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet could take for a formula."""
    return _FORMULA_START.sub(r"\g<0>'", text)


def _benchmark(questions: Sequence[Question]) -> str | None:
    """Return the benchmark that all the questions come from, or None if there is no single one."""
    names = {question.benchmark for question in questions}
    return names.pop() if len(names) == 1 else None


def _by_category(questions: Sequence[Question]) -> dict[str, dict[str, list[Question]]]:
    """Group the questions by dimension, such as duration, and then by its value, such as long."""
    groups: dict[str, dict[str, list[Question]]] = defaultdict(lambda: defaultdict(list))
    for question in questions:
        for dimension, value in question.categories:
            groups[dimension][value].append(question)
    return groups


def _tally(questions: Sequence[Question], right_ids: Collection[str]) -> dict[str, Any]:
    correct = sum(question.id in right_ids for question in questions)
    accuracy = correct / len(questions) if questions else None
    return {"correct": correct, "questions": len(questions), "accuracy": accuracy}


def _mean_accuracy(groups: Iterable[Sequence[Question]], right_ids: Collection[str]) -> float | None:
    """Return the mean of the groups' accuracies, in which a small group counts as much as a large one."""
    accuracies = [_tally(group, right_ids)["accuracy"] for group in groups]
    return fmean(accuracies) if accuracies else None


def _grounding(questions: Sequence[Question], right_ids: Collection[str], spans: Spans) -> dict[str, float]:
    """Return NExT-GQA's measures of how well the cited spans match the evidence."""
    overlaps = [question.overlap(spans.get(question.id)) for question in questions]
    ious = [iou for iou, _ in overlaps]
    iops = [iop for _, iop in overlaps]
    scores = {"questions": len(questions), "mIoU": fmean(ious), "mIoP": fmean(iops)}
    for name, values in (("IoU", ious), ("IoP", iops)):
        for threshold in (0.3, 0.5):
            scores[f"{name}@{threshold}"] = fmean(value >= threshold for value in values)
    right_and_grounded = [question.id in right_ids and iop >= 0.5 for question, iop in zip(questions, iops)]
    scores["Acc@GQA"] = fmean(right_and_grounded)
    return scores
