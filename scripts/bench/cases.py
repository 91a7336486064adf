"""The benchmark cases for a GPU and for a CPU."""

from dataclasses import dataclass, replace
from typing import Literal

from .speedups import Speedup
from .workload import Shape


@dataclass(frozen=True)
class Case:
    job: Literal["grpo", "sft", "evaluate", "count"]
    shape: Shape
    peer_settings: tuple[tuple[int, bool], ...] = ()
    """What the peer tries: a micro-batch (in evaluation, a batch), and whether it recomputes its layers."""
    steps: int = 3
    peer_speedups: tuple[Speedup, ...] = ()


_GRPO_SHAPES = {
    "reference": Shape(),
    "lora": Shape(lora=True, memory_gb=22),
    "uneven": Shape(
        episode_turns=(1, 2, 2, 3, 3, 4, 4, 5),
        question_tokens=(260, 330, 410, 640),
        summary_tokens=70,
        reply_tokens=(40, 200, 75, 120, 56, 160, 90, 256, 30, 110, 64),
        video_sizes=((640, 360), (320, 240), (1280, 720), (360, 640), (500, 376)),
    ),
    "7b-lora": Shape(model="7b", lora=True, memory_gb=48),
}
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
_TINY = replace(_SMALL, model="tiny", questions=1, reply_tokens=(8,), video_sizes=((224, 126),), batch_size=32)


def _one_episode(shape: Shape, questions: int) -> Shape:
    """One episode a question."""
    return replace(shape, questions=questions, episode_turns=(3,))


_ON_GPU = ((8, False), (4, False), (2, False), (16, True))
_ON_CPU = ((1, False), (2, False), (8, False))
_FOR_SFT: tuple[Speedup, ...] = ("hub_kernels", "torch_compile")
_FOR_GRPO: tuple[Speedup, ...] = (*_FOR_SFT, "static_cache")
_FOR_EVAL: tuple[Speedup, ...] = ("hub_kernels", "static_cache")  # With a static cache, `generate` compiles the model.
_ANYWHERE = {
    "count": {name: Case("count", shape) for name, shape in _GRPO_SHAPES.items()},
    "scaling": {
        "64-questions": Case("evaluate", _one_episode(_TINY, 64), steps=1),
        "640-questions": Case("evaluate", _one_episode(_TINY, 640), steps=1),
        "64-questions-900-s": Case("evaluate", replace(_one_episode(_TINY, 64), video_s=900), steps=1),
        "200-steps": Case("grpo", _TINY, steps=200),
    },
}
GPU_CASES = _ANYWHERE | {
    "grpo": {name: Case("grpo", shape, _ON_GPU, peer_speedups=_FOR_GRPO) for name, shape in _GRPO_SHAPES.items()},
    "sft": {"dialogues": Case("sft", _one_episode(Shape(), 16), _ON_GPU, peer_speedups=_FOR_SFT)},
    "eval": {
        "256-questions": Case(
            "evaluate", _one_episode(Shape(), 256), ((256, False), (128, False), (64, False)), peer_speedups=_FOR_EVAL
        ),
        "1-question": Case("evaluate", _one_episode(Shape(), 1), ((1, False),), peer_speedups=_FOR_EVAL),
    },
}
CPU_CASES = _ANYWHERE | {
    "grpo": {"small": Case("grpo", _SMALL, _ON_CPU)},
    "sft": {"small": Case("sft", _one_episode(_SMALL, 8), _ON_CPU)},
    "eval": {
        "16-questions": Case("evaluate", _one_episode(_SMALL, 16), ((16, False), (4, False))),
        "1-question": Case("evaluate", _one_episode(_SMALL, 1), ((1, False),)),
    },
}
