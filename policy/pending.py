"""Work through the questions that a journal still lacks."""

from collections.abc import Callable, Sequence

from ..env import Question
from ..storage.journal import Journal
from .base import Policy
from .config import SamplingConfig
from .episode import roll_out
from .trajectory import NeverAnsweredError


def play_pending(
    play: Callable[[Sequence[Question]], None],
    pending: Sequence[Question],
    journal: Journal,
    policy: Policy,
    sampling: SamplingConfig,
) -> None:
    """Have `play` add the records of the `pending` questions to the journal.

    A resumed run may have only questions left that a server always refuses, which looks as if the server were down.
    One that it answered before is then asked again, to tell the two apart.
    """
    try:
        play(pending)
    except NeverAnsweredError:
        answered = journal.answered()
        if not answered:
            raise
        [trial] = roll_out(policy, answered[:1], sampling)
        if trial.error:
            raise
        answered_ids = {question.id for question in answered}
        play([question for question in pending if question.id not in answered_ids])
