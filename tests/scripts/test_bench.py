"""Both sides of each benchmark run, and do the same work. Nothing here is timed."""

from dataclasses import replace

import pytest
from foveate.scripts.bench import ours, peers
from foveate.scripts.bench.cases import CPU_CASES
from foveate.scripts.bench.workload import Workload
from foveate.sft.dialogues import replay

SHAPE = replace(CPU_CASES["scaling"]["200-steps"].shape, questions=2, episode_turns=(2, 2), video_s=24)


@pytest.mark.parametrize("job", ["grpo", "sft", "evaluate"])
def test_both_sides_run(tmp_path, job):
    work = Workload(SHAPE, tmp_path)
    assert len(getattr(ours, job)(work, 1)["each"]) == len(getattr(peers, job)(work, 1, 2, False)["each"]) == 1


def test_no_two_episodes_share_later_frames_or_summaries(tmp_path):
    shape = replace(SHAPE, episode_turns=(1, 2, 3, 4))
    work = Workload(shape, tmp_path)
    [question] = work.questions(0, 1)
    played = [replay(work.dialogue(question, episode), shape.env_config).lessons for episode in range(4)]
    later = [observation for lessons in played for observation, _ in lessons[1:]]
    assert [len(lessons) for lessons in played] == [1, 2, 3, 4]
    assert len({frame for observation in later for frame in observation.frames}) == 18
    assert len({observation.parts[0] for observation in later}) == 6
