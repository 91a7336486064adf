"""Where a model ran and what it was told, for `results.json`."""

from collections.abc import Sequence
from contextlib import suppress

from ..env import Observation, Question, VideoEnv, VideoError
from ..errors import InputError
from ..policy import Policy
from ..process import rank_and_ranks
from ..storage.records import Record


def hardware(policy: Policy) -> Record | None:
    """Describe where a local model ran. Return None for a model on a server."""
    described = policy.hardware()
    _rank, ranks = rank_and_ranks()
    return described and described | {"ranks": ranks}


def first_prompt(policy: Policy, questions: Sequence[Question]) -> Record | None:
    """Return the instructions and the opening message of the first question that can be asked."""
    for question in questions:
        with suppress(VideoError, InputError):
            env = VideoEnv([question], policy.env_config, policy.cost, _placeholder_reports)
            observation, _ = env.reset()
            message = "".join(part if isinstance(part, str) else "[frame]" for part in observation.parts)
            return {"question_id": question.id, "system": observation.instructions, "user": message}
    return None


def _placeholder_reports(prompts: Sequence[Observation]) -> list[str]:
    """Stand in for the observer, so that recording the prompt calls no model."""
    return ["[report]"] * len(prompts)
