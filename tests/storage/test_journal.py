"""Runs that continue, are shared among ranks, and refuse other settings."""

import json

import pytest
from foveate.env import Question
from foveate.errors import InputError
from foveate.storage.journal import Journal

KEYS = list("abcde")


def journal(folder, **config):
    questions = [Question(id=key, video_path=str(folder / f"{key}.mp4"), question="Which?") for key in KEYS]
    identity = {"tools": ("select",)} | config
    return Journal(folder / "lines.jsonl", identity, questions, lambda record: record["id"], ignore=["speed"])


def test_a_run_continues_past_a_cut_line_and_retries_errors(tmp_path):
    first = journal(tmp_path)
    for record in ({"id": "d"}, {"id": "a", "error": "timed out"}, {"id": "b", "error": None}):
        first.append(record)
    with first.path.open("a") as file:
        file.write('{"id": "c", "te')
    assert first.finish() is None

    second = journal(tmp_path, speed=2)
    assert second.pending() == [2, 4, 0]
    for key in "eca":
        second.append({"id": key})
    assert [record["id"] for record in second.finish()] == KEYS
    assert [json.loads(line)["id"] for line in second.path.read_text().splitlines()] == KEYS


def test_ranks_share_the_keys_and_the_last_one_finishes(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    finished = []
    for rank, share in ((1, [1, 3]), (0, [0, 2, 4])):
        monkeypatch.setenv("RANK", str(rank))
        run = journal(tmp_path)
        assert run.pending() == share
        for index in share:
            run.append({"id": KEYS[index], "error": "failed" if index == 1 else None})
        finished.append(run.finish())
    assert finished[0] is None
    assert [record["error"] for record in finished[1]] == [None, "failed", None, None, None]


def test_other_settings_are_refused_by_name_once_there_is_a_record(tmp_path):
    journal(tmp_path, seed=5).pending()
    journal(tmp_path, seed=1).append({"id": "a"})
    with pytest.raises(InputError, match="seed: was 1, is now 2"):
        journal(tmp_path, seed=2)
    assert journal(tmp_path, seed=1).pending() == [1, 2, 3, 4]


def test_somebody_elses_file_is_left_alone(tmp_path):
    (tmp_path / "lines.jsonl").write_text("notes\n")
    with pytest.raises(InputError, match="another output_dir"):
        journal(tmp_path)
    assert (tmp_path / "lines.jsonl").read_text() == "notes\n"


def test_a_video_may_be_repaired_only_if_its_question_failed(tmp_path):
    for key in "ab":
        (tmp_path / f"{key}.mp4").write_text("first")
    first = journal(tmp_path)
    first.append({"id": "a", "error": "damaged"})
    first.append({"id": "b"})
    (tmp_path / "a.mp4").write_text("repaired")
    assert journal(tmp_path).pending() == [2, 3, 4, 0]
    (tmp_path / "b.mp4").write_text("another")
    with pytest.raises(InputError, match=r"b\.mp4 is not the file"):
        journal(tmp_path)


def test_a_run_is_not_finished_while_another_rank_retries_an_error(tmp_path, monkeypatch):
    first = journal(tmp_path)
    for key in KEYS:
        first.append({"id": key, "error": "failed" if key == "b" else None})
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    retrying = journal(tmp_path)
    assert retrying.pending() == [1]
    assert first.finish() is None
    retrying.append({"id": "b", "error": None})
    assert [record["error"] for record in retrying.finish()] == [None] * 5
