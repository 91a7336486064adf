"""One bad row, dialogue or video is one named error, and many end the run."""

import json
import shutil
from dataclasses import replace

import pytest
from foveate.env import Question
from foveate.errors import InputError
from foveate.rewards import REWARDS
from foveate.storage.records import read_records
from foveate.tasks import write_questions
from foveate.training.faults import Fault, FaultWatch
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import logged, run

GRPO = "--max_steps 2 --num_generations 2 --max_new_tokens 4 --max_turns 2"


def about(videos):
    return [Question(id=str(number), video_path=str(video), question="?") for number, video in enumerate(videos)]


def outcomes(questions, items, fails):
    return {n: Fault("video", str(n), questions[n].video_path, f"{n} is gone") if fails(n) else None for n in items}


def test_a_run_stops_when_its_storage_goes_away_but_not_for_scattered_failures():
    questions = about(range(1000))
    watch = FaultWatch(questions)
    for item in range(500):
        watch.note(outcomes(questions, [item], lambda n: n % 5 == 0))
    assert watch.skipped_videos == 100
    with pytest.raises(InputError, match="8 of the 8 videos"):
        watch.note(outcomes(questions, range(500, 508), bool))
    with pytest.raises(InputError, match="33 of the 64 videos"):
        for item in range(508, 540):
            watch.note(outcomes(questions, [item], bool))


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=60), st.integers(1, 8))
def test_one_bad_row_or_video_never_stops_a_run_that_has_another(videos, per_step):
    questions = about(videos)
    faults = [lambda n: n == 0] + ([lambda n: videos[n] == videos[0]] if len(set(videos)) > 1 else [])
    for fails in faults:
        watch = FaultWatch(questions)
        for start in range(0, len(videos), per_step):
            watch.note(outcomes(questions, range(len(videos))[start : start + per_step], fails))
        assert watch.skipped_videos == 1


def test_grpo_skips_the_bad_rows_of_a_good_video(qwen, questions, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(REWARDS, "flaky", lambda played: None if played.question.id == "unrewarded" else 1.0)
    changes = {
        "good": {},
        "long": {"question": "word " * 20000},
        "unrewarded": {},
        "late": {"clip": (100.0, 110.0)},
    }
    rows = [replace(questions[0], id=name, **change) for name, change in changes.items()]
    write_questions(tmp_path / "q.jsonl", rows)
    run("train_grpo", qwen, tmp_path / "q.jsonl", tmp_path / "out", f"{GRPO} --reward_funcs flaky")
    assert sorted(record["question_id"] for record in read_records(tmp_path / "out/skipped.jsonl")) == [
        "late",
        "long",
        "unrewarded",
    ]
    assert capsys.readouterr().err.count("Skipping") == 3
    assert [(step["error_rate"], step["reward/flaky"]) for step in logged(tmp_path / "out")[0]] == [(0.75, 1)] * 2

    with pytest.raises(SystemExit, match=r"(?s)4 of the 4 rows.*max_tokens"):
        run("train_grpo", qwen, tmp_path / "q.jsonl", tmp_path / "none", f"{GRPO} --max_tokens 20")


def test_sft_skips_a_dialogue_that_does_not_replay_and_refuses_a_file_of_them(qwen, data, tmp_path, capsys):
    path = shutil.copytree(data, tmp_path / "data") / "dialogues.jsonl"
    first, *others = path.read_text().splitlines()
    record = json.loads(first)
    record["turns"][0]["frame_times_s"] = [1]
    path.write_text("\n".join([json.dumps(record), *others]))
    flags = "--max_steps 2 --max_new_tokens 2"
    run("train_sft", qwen, path, tmp_path / "out", flags)
    assert capsys.readouterr().err.count("line 1 does not replay") == 1
    assert [(step["error_rate"], step["skipped_videos"]) for step in logged(tmp_path / "out")[0]] == [(1 / 8, 0)] * 2

    with pytest.raises(SystemExit, match=r"(?s)8 of the 8 rows.*does not replay"):
        run("train_sft", qwen, path, tmp_path / "never", f"{flags} --frames_per_turn 2")
    assert not (tmp_path / "never").exists()


def test_a_folder_that_cannot_be_written_is_refused_before_the_model_loads(data, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "no model").mkdir()
    with pytest.raises(SystemExit, match="file is not a folder"):
        run("train_grpo", tmp_path / "no model", data / "questions.jsonl", tmp_path / "file/out")
