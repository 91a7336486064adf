"""Questions whose score would say nothing about the policy."""

import re
from collections.abc import Sequence

from ..env import Question
from ..errors import InputError

MATCHABLE_WORDS = 10
"""Without a judge, a reply is very unlikely to match a reference answer that has more words than this."""
_MOST_UNMATCHABLE = 0.1
"""Up to this share of such references, the score is given, with their number beside it."""

_IDEOGRAPHS = r"\u3040-\u30ff\u3400-\u9fff"
_THAI = r"\u0e00-\u0e7f"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]{{1,2}}|[{_THAI}]{{1,4}}|\w[^\s{_IDEOGRAPHS}{_THAI}]*")
"""Chinese, Japanese and Thai leave no space between words, so theirs are counted by their usual length."""


def unmatchable(questions: Sequence[Question]) -> list[Question]:
    """Return the open-ended questions whose references are all so long that only a judge could accept an answer."""
    open_ended = [question for question in questions if question.references and not question.options]
    return [question for question in open_ended if min(map(_words, question.references)) > MATCHABLE_WORDS]


def require_scorable(questions: Sequence[Question], judged: bool) -> None:
    """Refuse questions on which right answers would mostly count as wrong, for want of a judge."""
    if judged:
        return
    # MLVU's official score leaves its open-ended tasks out.
    wordy = [question for question in unmatchable(questions) if question.benchmark != "mlvu"]
    labelled = sum(question.answer is not None for question in questions)
    if len(wordy) > _MOST_UNMATCHABLE * labelled:
        raise InputError(
            f"{len(wordy)} of the {labelled} reference answers have over {MATCHABLE_WORDS} words, such as that of "
            f"question {wordy[0].id}. No reply will match them, so right answers would count as wrong. Add --judge "
            "MODEL, or make the questions multiple choice with --distractors"
        )


def _words(text: str) -> int:
    return len(_WORD.findall(text))
