"""Turn open-ended questions into multiple choice, with other questions' answers as the wrong options."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase

from ..env import Question
from ..env.question import comparable
from ..errors import InputError

_SPARE = 16
"""Extra answers drawn, so that those about the same video, which may well be true too, can be passed over."""


def with_distractors(questions: Sequence[Question], count: int, seed: int) -> list[Question]:
    """Give each open-ended question `count` wrong options, from its own category and other videos where possible."""
    texts: dict[object, dict[str, Question]] = defaultdict(dict)
    for question in questions:
        if not question.options and question.answer:
            for key in (question.categories, None):
                texts[key].setdefault(comparable(question.answer), question)
    pools = {key: list(pool.values()) for key, pool in texts.items()}
    return [
        question
        if question.options
        else _multiple_choice(question, pools, count, random.Random(f"{seed} {question.id}"))
        for question in questions
    ]


def _multiple_choice(
    question: Question, pools: dict[object, list[Question]], count: int, rng: random.Random
) -> Question:
    if question.answer is None:
        raise InputError(f"question {question.id} has no answer to set among distractors; add it, or unset distractors")
    drawn = [
        other
        for pool in (pools[question.categories], pools[None])
        for other in rng.sample(pool, min(len(pool), count + _SPARE))
        if not question.is_correct(other.answer)
    ]
    drawn.sort(key=lambda other: other.video_path == question.video_path)
    options = list({comparable(other.answer): other.answer for other in drawn if other.answer}.values())[:count]
    if len(options) < count:
        raise InputError(f"question {question.id}: only {len(options)} other answers to borrow; lower distractors")
    position = rng.randrange(count + 1)
    options.insert(position, question.answer)
    # The benchmark's own score is for the questions as it asks them.
    return replace(question, options=tuple(options), answer=ascii_uppercase[position], other_answers=(), benchmark=None)
