"""Turn open-ended questions into multiple choice, with other questions' answers as the wrong options."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase

from ..env import Question
from ..env.answer_key import comparable
from ..errors import InputError
from ..progress import progress

_SPARE = 16
"""This many extra answers are drawn, so that those about the same video, which may be true too, can be passed over."""
_ANY_CATEGORY = None
"""The key of the pool that holds the answers of all categories."""

_Pools = dict[object, list[Question]]
"""For each set of categories, one open-ended question for each distinct answer."""


def with_distractors(questions: Sequence[Question], count: int, seed: int) -> list[Question]:
    """Give each open-ended question `count` wrong options, from its own category and other videos where possible."""
    pools = _answer_pools(questions)
    return [
        question if question.options else _multiple_choice(question, pools, count, seed)
        for question in progress(questions, "Drawing distractors", "question")
    ]


def _answer_pools(questions: Sequence[Question]) -> _Pools:
    by_answer: dict[object, dict[str, Question]] = defaultdict(dict)
    for question in questions:
        if not question.options and question.answer:
            for key in (question.categories, _ANY_CATEGORY):
                by_answer[key].setdefault(comparable(question.answer), question)
    return {key: list(pool.values()) for key, pool in by_answer.items()}


def _multiple_choice(question: Question, pools: _Pools, count: int, seed: int) -> Question:
    if question.answer is None:
        raise InputError(f"question {question.id} has no answer to set among distractors; add it, or unset distractors")
    rng = random.Random(f"{seed} {question.id}")
    drawn: list[Question] = []
    for pool in (pools[question.categories], pools[_ANY_CATEGORY]):
        sample = rng.sample(pool, min(len(pool), count + _SPARE))
        drawn += [other for other in sample if not question.is_correct(other.answer)]
    other_videos = [other for other in drawn if other.video_path != question.video_path]
    same_video = [other for other in drawn if other.video_path == question.video_path]
    distinct_answers = {comparable(other.answer): other.answer for other in other_videos + same_video if other.answer}

    options = list(distinct_answers.values())[:count]
    if len(options) < count:
        raise InputError(f"question {question.id}: only {len(options)} other answers to borrow; lower distractors")
    position = rng.randrange(count + 1)
    options.insert(position, question.answer)
    # `benchmark` is cleared because its official score is only for the questions as it asks them.
    return replace(question, options=tuple(options), answer=ascii_uppercase[position], other_answers=(), benchmark=None)
