"""A run is known by the contents of what it depends on, wherever they lie."""

import json
import os
import shutil

import pytest
from foveate.storage.contents import video_hash
from foveate.storage.trained_on import trained_on
from foveate.tasks import write_questions
from runs import assert_same_run, run, unfinished

FLAGS = "--max_steps 2 --save_steps 1 --num_generations 2 --max_new_tokens 4 --max_turns 2 --use_peft --lora_r 2"


def train(project, out="run", flags=""):
    flags = f"{FLAGS} --videos {project}/clips --eval_data {project}/val.jsonl --eval_steps 1 {flags}"
    run("train_grpo", project / "base", project / "train.jsonl", project / out, flags)


def write_rows(path, numbers, answer="A"):
    rows = [{"id": f"q{n}", "video": f"{n}.mp4", "question": "Which?", "options": ["x", "y"]} for n in numbers]
    path.write_text("".join(json.dumps(row | {"answer": answer}) + "\n" for row in rows))


@pytest.fixture(scope="module")
def original(qwen, data, tmp_path_factory):
    """A project with a finished run, which has been moved since. The last of its training videos was damaged."""
    project = tmp_path_factory.mktemp("projects") / "first"
    shutil.copytree(qwen, project / "base")
    shutil.copytree(data, project / "clips")
    os.truncate(project / "clips/2.mp4", 600)
    write_rows(project / "train.jsonl", [0, 1, 2])
    write_rows(project / "val.jsonl", [3])
    train(project)
    return project.rename(project.with_name("moved"))


@pytest.fixture
def project(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def test_a_moved_run_is_finished_or_resumes(project, capsys):
    train(project)
    assert "finished already" in capsys.readouterr().out
    shutil.copytree(project / "run", project / "stopped", ignore=unfinished)
    train(project, "stopped")
    assert "Resuming from" in capsys.readouterr().err
    assert_same_run(project / "stopped", project / "run")


def retrain(project):
    with (project / "base/model.safetensors").open("r+b") as weights:
        weights.seek(-4, os.SEEK_END)
        weights.write(b"\1\1\1\1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (retrain, "weights or files of the model have changed.*base"),
        (lambda project: write_rows(project / "train.jsonl", [0, 1, 2], "B"), "labels.*train.jsonl"),
        (lambda project: write_rows(project / "train.jsonl", [1, 0, 2]), "places of the questions"),
        (lambda project: write_rows(project / "val.jsonl", [3], "B"), "held-out questions.*val.jsonl"),
        (lambda project: shutil.copy(project / "clips/3.mp4", project / "clips/1.mp4"), r"1\.mp4 is not the file"),
    ],
    ids=["model", "labels", "order", "held-out labels", "video"],
)
def test_changed_contents_are_refused_by_name_though_the_run_is_finished(project, change, message):
    change(project)
    with pytest.raises(SystemExit, match=message):
        train(project)


def test_a_video_that_was_skipped_may_be_repaired(project, data):
    shutil.copytree(project / "run", project / "stopped", ignore=unfinished)
    shutil.copy(data / "2.mp4", project / "clips")
    train(project, "stopped")
    assert video_hash(str(data / "2.mp4")) in trained_on(str(project / "stopped"))


def test_a_run_outlives_the_checkpoint_that_it_was_given(project, tmp_path, capsys):
    train(project, "more", f"--resume_from_checkpoint {project}/run/checkpoint-1")
    project = project.rename(tmp_path / "again")
    with pytest.raises(SystemExit, match="resume_from_checkpoint"):
        train(project, "more", f"--resume_from_checkpoint {project}/run/checkpoint-2")
    for _ in range(2):
        train(project, "more", f"--resume_from_checkpoint {project}/run/checkpoint-1")
        shutil.rmtree(project / "run", ignore_errors=True)
    assert capsys.readouterr().out.count("finished already") == 2


def test_a_model_knows_the_videos_of_all_its_stages(project, questions, data, capsys):
    write_questions(project / "second.jsonl", questions[3:])
    flags = f"{FLAGS} --eval_data {data}/questions.jsonl"
    run("train_grpo", project / "run", project / "second.jsonl", project / "second", flags)
    assert "3 of the 4 held-out questions are about videos that are also in" in capsys.readouterr().err
    expected = {video_hash(str(project / f"clips/{number}.mp4")) for number in range(4)}
    for model in ("second", "second/checkpoint-1", "second/best-2"):
        assert trained_on(str(project / model)) == expected
