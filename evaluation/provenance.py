"""Where a model ran and what it was told, for `results.json`."""

from collections.abc import Sequence
from contextlib import suppress

from ..env import Question, VideoEnv, VideoError
from ..policy import Policy
from ..process import rank_and_ranks
from ..storage.records import Record


def hardware(policy: Policy) -> Record | None:
    """Where a local model ran."""
    if (lm := getattr(policy, "lm", None)) is None:
        return None
    import torch

    device = torch.cuda.get_device_name(lm.device) if lm.device.type == "cuda" else "cpu"
    return {"device": device, "dtype": str(lm.dtype), "ranks": rank_and_ranks()[1]}


def first_prompt(policy: Policy, questions: Sequence[Question]) -> Record | None:
    """The instructions and the opening message of the first question whose video can be read."""
    for question in questions:
        with suppress(VideoError):
            env = VideoEnv([question], policy.env_config, policy.cost, lambda prompts: ["[report]"] * len(prompts))
            observation, _ = env.reset()
            message = "".join(part if isinstance(part, str) else "[frame]" for part in observation.parts)
            return {"question_id": question.id, "system": observation.instructions, "user": message}
    return None
