"""Put several question files together, draw a sample from them, and give each its share of training."""

import logging
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..env import Question
from ..errors import InputError, printable
from ..progress import progress
from .rows import brief

DIMENSION = "data"
"""The category that says from which entry of `data` a question comes, if there are several."""

logger = logging.getLogger(__name__)

_MAX_WEIGHTED = 5_000_000


def joined(questions_of: Mapping[Path, Sequence[Question]], names: Sequence[str]) -> list[Question]:
    """Join the files' questions. A file that uses an earlier one's ids gets its name in front of its own."""
    if len(questions_of) == 1:
        return [question for questions in questions_of.values() for question in questions]
    by_id: dict[str, tuple[Path, Question]] = {}
    file_of: dict[tuple[object, ...], Path] = {}
    for (path, questions), name in zip(questions_of.items(), names):
        clashes = [question for question in questions if question.id in by_id]
        for question in clashes:
            earlier_path, earlier = by_id[question.id]
            if _asked(earlier) == _asked(question):
                raise InputError(f"{path}: question {brief(question.id)} is also in {earlier_path}; give it only once")
        twins = sum(file_of.setdefault(_asked(question), path) != path for question in questions)
        if twins:
            logger.warning(printable(f"{path}: {twins} questions are in an earlier file too, under other ids"))
        for question in questions:
            own_id = question.id
            if clashes:
                own_id = f"{name}/{own_id}"
            while own_id in by_id:
                own_id = f"{name}/{own_id}"
            by_id[own_id] = path, replace(question, id=own_id) if clashes else question
    return [question for _, question in by_id.values()]


def _asked(question: Question) -> tuple[object, ...]:
    return question.video_path, question.clip, question.question, question.options, question.hint


def sample(questions: Sequence[Question], count: int, weights: Mapping[str, float], seed: int | None) -> list[Question]:
    """Draw `count` distinct questions, in their own order. A larger sample holds every smaller one.

    Each entry gives its share by `weights` for as long as it has questions. With no seed, the first ones are drawn.
    """
    turns = []
    for entry, indices in _by_entry(questions, weights).items():
        if seed is not None:
            random.Random(f"{seed} {entry}").shuffle(indices)
        # An entry of twice the weight has its turn twice as often.
        turns += [((rank + 0.5) / weights.get(entry, 1), index) for rank, index in enumerate(indices[:count])]
    drawn = sorted(index for _, index in sorted(turns)[:count])
    return [questions[index] for index in drawn]


def weighted(questions: Sequence[Question], weights: Mapping[str, float], seed: int | None) -> list[Question]:
    """Repeat questions until each entry has its share. None is left out, and an entry's are repeated evenly."""
    by_entry = _by_entry(questions, weights)
    if not by_entry.keys() <= weights.keys():
        raise InputError("data_weights applies only to the questions of data, and others were given; remove it")
    for entry in weights.keys() - by_entry.keys():
        logger.warning(printable(f"No question of {entry} is left to train on, so the others take its share"))
    per_weight = max(len(indices) / weights[entry] for entry, indices in by_entry.items())
    if per_weight * sum(weights.values()) > _MAX_WEIGHTED:
        raise InputError(f"data_weights would repeat questions to over {_MAX_WEIGHTED:,}; make them more even")
    copies = []
    for entry, indices in by_entry.items():
        if seed is not None:
            random.Random(f"{seed} {entry}").shuffle(indices)
        wanted = round(per_weight * weights[entry])
        for number in progress(range(len(indices), wanted), f"Repeating {printable(entry)}", "question"):
            lap, position = divmod(number, len(indices))
            question = questions[indices[position]]
            copies.append(replace(question, id=f"{question.id}~{lap + 1}"))
    return [*questions, *copies]


def _by_entry(questions: Sequence[Question], weights: Mapping[str, float]) -> dict[str, list[int]]:
    """Group the questions' indices by their entry. Without weights, they are one group."""
    if not weights:
        return {"": list(range(len(questions)))}
    groups = defaultdict(list)
    for index, question in enumerate(questions):
        groups[dict(question.categories).get(DIMENSION, "")].append(index)
    return groups
