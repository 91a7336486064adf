"""The benchmark cases for a GPU and for a CPU."""

from dataclasses import dataclass, replace

from .workload import Shape


@dataclass(frozen=True)
class Case:
    shape: Shape
    peer_batch: int
    """The peer's micro-batch or, in `eval`, its batch. It is halved if the peer runs out of memory."""


_UNEVEN = Shape(
    episode_turns=(1, 2, 2, 3, 3, 4, 4, 5),
    question_tokens=(260, 330, 410, 640),
    summary_tokens=70,
    reply_tokens=(40, 200, 75, 120, 56, 160, 90, 256, 30, 110, 64),
    video_sizes=((640, 360), (320, 240), (1280, 720), (360, 640), (500, 376)),
)
_SMALL = Shape(
    model="small",
    questions=2,
    episode_turns=(3,) * 4,
    question_tokens=(300,),
    summary_tokens=30,
    reply_tokens=(32,),
    video_sizes=((224, 224),),
    max_pixels=224 * 224,
)

GPU_CASES = {
    "grpo": {
        "reference": Case(Shape(), 4),
        "lora": Case(Shape(lora=True, memory_gb=22), 4),
        "uneven": Case(_UNEVEN, 4),
        "7b-lora": Case(Shape(model="7b", lora=True, memory_gb=48), 4),
    },
    "sft": {"dialogues": Case(Shape(questions=16, episode_turns=(3,)), 4)},
    "eval": {
        "256-questions": Case(Shape(questions=256, episode_turns=(3,)), 128),
        "1-question": Case(Shape(questions=1, episode_turns=(3,)), 1),
    },
}
CPU_CASES = {
    "grpo": {"small": Case(_SMALL, 2)},
    "sft": {"small": Case(replace(_SMALL, questions=8, episode_turns=(3,)), 2)},
    "eval": {
        "16-questions": Case(replace(_SMALL, questions=16, episode_turns=(3,)), 16),
        "1-question": Case(replace(_SMALL, questions=1, episode_turns=(3,)), 1),
    },
}
