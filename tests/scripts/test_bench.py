"""Both sides of each benchmark run, and do the same work. Nothing here is timed."""

import json
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from foveate.engine.out_of_memory import memory_advice
from foveate.scripts import bench
from foveate.scripts.bench import ours, peers
from foveate.scripts.bench.cases import CPU_CASES
from foveate.scripts.bench.workload import Workload
from foveate.scripts.cli import main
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


@pytest.mark.parametrize("advised", [False, True])
def test_a_case_that_does_not_fit_is_skipped(monkeypatch, tmp_path, capsys, advised):
    def run_ours(options, name, case, folder):
        if case == "16-questions":
            with memory_advice("sampling", "batch_size") if advised else nullcontext():
                raise torch.OutOfMemoryError("CUDA out of memory")
        return {"seconds": 2.0}

    monkeypatch.setattr(bench, "_in_new_process", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(bench, "_cases", CPU_CASES.get)
    monkeypatch.setattr(bench, "_ours", run_ours)
    monkeypatch.setattr(bench, "_peer", lambda *_: {"peer": "generate", "peer_seconds": 5.0})
    main(["bench", "eval", "--output_dir", str(tmp_path)])
    records = json.loads((tmp_path / "results.json").read_text())
    assert [(record["seconds"], record["peer_seconds"]) for record in records] == [(None, None), (2.0, 5.0)]
    assert capsys.readouterr().out.splitlines() == [
        "eval 16-questions: skipped, as it does not fit in this GPU's memory",
        "eval 1-question: 2 s; generate 5 s; 2.50x",
    ]
