"""Foveate's side of each benchmark, through the real training loop and the real evaluation."""

import statistics
import tempfile
from typing import Any

from ...engine.projections import join_projections
from ...policy.local import LocalPolicy
from ...rewards import RewardConfig
from ...rl.config import GrpoConfig
from ...rl.grpo import Grpo
from ...sft.config import SftConfig
from ...sft.sft import Sft
from ...training.config import TrainConfig
from ...training.loop import take_steps
from ...training.models import TrainingModels
from ...training.parts import assemble
from ...training.stage import Stage
from .timing import StepClock, compilations, figures, now
from .workload import Workload


def grpo(work: Workload, steps: int) -> dict[str, Any]:
    shape = work.shape
    config = GrpoConfig(
        **_common(work, steps), questions_per_step=shape.questions, num_generations=len(shape.episode_turns)
    )
    models = _models(work, config, with_reference=True)
    _script(models.policy, work)
    return _time(Grpo(models, work.questions(0, shape.questions * (steps + 1)), config, RewardConfig()))


def sft(work: Workload, steps: int) -> dict[str, Any]:
    config = SftConfig(**_common(work, steps), data="", dialogues_per_step=work.shape.questions)
    models = _models(work, config, with_reference=False)
    questions = work.questions(0, work.shape.questions * (steps + 1))
    return _time(Sft(models, [work.dialogue(question) for question in questions], config))


def evaluate(work: Workload, steps: int) -> dict[str, Any]:
    network, processor = work.model()
    join_projections(network)
    policy = LocalPolicy(network.requires_grad_(False), processor, work.model_config, work.shape.env_config)
    _script(policy, work)
    seconds = []
    compiled = []
    for step in range(steps + 1):
        questions = work.eval_questions(step, most_in_warm_up=16)
        start = now()
        policy.stopwatch.take()
        work.answer(policy, questions)
        seconds.append(now() - start)
        compiled.append(compilations())
    return figures(seconds) | {"recompilations": compiled[-1] - compiled[0], "phases": policy.stopwatch.take()}


def _common(work: Workload, steps: int) -> dict[str, Any]:
    folder = tempfile.mkdtemp(dir=work.folder)
    return {"output_dir": folder, "max_steps": steps + 1, "use_peft": work.shape.lora}


def _models(work: Workload, config: TrainConfig, *, with_reference: bool) -> TrainingModels:
    return TrainingModels(
        *work.model(), work.model_config, work.shape.env_config, config, with_reference=with_reference
    )


def _script(policy: LocalPolicy, work: Workload) -> None:
    policy.sampler.stop_id = -1  # No reply ends early by chance.
    policy.submit = work.scripted(policy.submit)  # pyright: ignore[reportAttributeAccessIssue]


def _time(stage: Stage[Any]) -> dict[str, Any]:
    clock = StepClock()
    with assemble(stage) as training:
        clock.tick()
        for _ in take_steps(training):
            clock.tick()
    logs = training.log.history[1:]  # The first step is the warm-up.
    names = [name for name in logs[0] if name.startswith("time/") or name in ("micro_batches", "sampler_gap")]
    phases = {name.removeprefix("time/"): statistics.median(entry[name] for entry in logs) for name in names}
    recompilations = clock.compilations[-1] - clock.compilations[1]
    host_gb = clock.host_gb[1 :: max(1, len(logs) // 8)]
    return figures(clock.seconds) | {"recompilations": recompilations, "phases": phases, "host_gb_by_step": host_gb}
