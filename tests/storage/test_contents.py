"""A run is known by its contents, and never by where they lie."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from foveate.env import Question
from foveate.errors import InputError
from foveate.storage.contents import video_hash, video_hashes, weights_hash
from foveate.storage.folder import holds_run, save_identity
from foveate.storage.identity import input_hashes, weight_hashes
from foveate.video.subtitles import Subtitles
from safetensors.numpy import load_file, save_file


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    for name in ("model", "run"):
        (folder / name).mkdir(parents=True)
    rng = np.random.default_rng(0)
    tensors = {"embeddings": rng.random(2_000_000, np.float32), "projector.bias": np.zeros(8, np.float32)}
    save_file(tensors, folder / "model/model.safetensors")
    (folder / "model/config.json").write_text('{"rope_theta": 1}')
    for name in ("a.mp4", "b.mp4"):
        (folder / name).write_bytes(rng.bytes(200_000))
    (folder / "a.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nHello\n")
    save_identity(folder / "run", identity_of(folder, questions_in(folder)), questions_in(folder))
    return folder


def questions_in(folder):
    asked = {"question": "Which?", "options": ("red", "blue"), "answer": "A"}
    return [
        Question(id="first", video_path=str(folder / "a.mp4"), subtitles=Subtitles(str(folder / "a.srt")), **asked),
        Question(id="second", video_path=str(folder / "b.mp4"), **asked),
    ]


def identity_of(folder, questions):
    settings = {"model": str(folder / "model"), "data": str(folder / "q.jsonl"), "videos": str(folder), "plugins": []}
    return settings | input_hashes(settings, questions) | weight_hashes(settings)


def resumes(folder, questions=None):
    questions = questions or questions_in(folder)
    return holds_run(folder / "run", identity_of(folder, questions), questions=questions)


def test_a_copy_of_the_project_is_the_same_run_whatever_its_dates_and_names(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "elsewhere/copy", copy_function=shutil.copyfile)
    shutil.rmtree(project)
    assert resumes(copy)
    first, second = questions_in(copy)
    renamed = (copy / "b.mp4").rename(copy / "renamed.mp4")
    assert resumes(copy, [replace(second, video_path=str(renamed)), first])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"answer": "B"}, "labels of the questions"),
        ({"evidence": ((1, 2),)}, "labels of the questions"),
        ({"options": ("blue", "red")}, "the questions have changed"),
        ({"clip": (0, 5)}, "the questions have changed"),
        ({"hint": "Look left."}, "the questions have changed"),
    ],
)
def test_a_changed_question_is_refused(project, change, named):
    first, second = questions_in(project)
    with pytest.raises(InputError, match=rf"{named}.*q\.jsonl"):
        resumes(project, [first, replace(second, **change)])


@pytest.mark.parametrize(("name", "question"), [("b.mp4", "second"), ("a.srt", "first")])
def test_a_file_that_is_edited_with_its_size_and_date_kept_is_refused_by_name(project, name, question):
    path = project / name
    status = path.stat()
    edited = path.with_name("edited")
    edited.write_bytes(path.read_bytes()[:-3] + b"new")
    os.utime(edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    edited.replace(path)
    with pytest.raises(InputError, match=f"{name} is not the file .* question {question}"):
        resumes(project)


def test_two_questions_that_trade_their_videos_are_refused(project):
    first, second = questions_in(project)
    with pytest.raises(InputError, match="is not the file"):
        resumes(project, [replace(first, video_path=second.video_path), replace(second, video_path=first.video_path)])


def test_a_video_that_was_missing_may_arrive(project):
    away = (project / "b.mp4").rename(project / "away")
    save_identity(project / "run", identity_of(project, questions_in(project)), questions_in(project))
    away.rename(project / "b.mp4")
    assert resumes(project)


def test_a_model_changes_with_its_smallest_tensor_or_its_settings(project):
    weights = project / "model/model.safetensors"
    tensors = load_file(weights)
    save_file(tensors, weights, metadata={"saved": "again"})
    (project / "model/README.md").write_text("A model card")
    assert resumes(project)

    (project / "model/chat_template.jinja").write_text("{{ messages }}")
    with pytest.raises(InputError, match="weights or files of the model"):
        resumes(project)
    (project / "model/chat_template.jinja").unlink()
    save_file(tensors | {"projector.bias": np.ones(8, np.float32)}, weights)
    with pytest.raises(InputError, match="weights or files of the model"):
        resumes(project)


def test_a_lora_changes_with_its_scale_and_its_base(project):
    lora = project / "lora"
    lora.mkdir()

    def with_settings(base, alpha):
        settings = {"base_model_name_or_path": str(base), "lora_alpha": alpha}
        (lora / "adapter_config.json").write_text(json.dumps(settings))
        return weights_hash(str(lora))

    first = with_settings(project / "model", 8)
    copy = shutil.copytree(project / "model", project / "copy")
    assert with_settings(copy, 8) == first != with_settings(copy, 16)
    (copy / "config.json").write_text('{"rope_theta": 2}')
    assert with_settings(copy, 8) != first


def test_a_folder_of_frames_changes_with_its_frames_and_their_order(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.png").write_bytes(bytes([number]) * 10)
    first = video_hash(str(tmp_path))
    (tmp_path / ".DS_Store").write_text("x")
    assert video_hash(str(tmp_path)) == first
    (tmp_path / "0.png").rename(tmp_path / "3.png")
    assert video_hash(str(tmp_path)) not in (first, None)


def test_what_is_no_video_has_no_digest_and_blocks_nothing(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    paths = [str(tmp_path / "pipe.mp4"), str(tmp_path / "missing.mp4"), str(tmp_path), "nul\0.mp4"]
    assert video_hashes(paths) == dict.fromkeys(paths)


def test_a_key_that_an_older_run_stored_in_a_url_is_never_shown(tmp_path):
    key = "sk-made-up-0123456789abcdef"
    record = {"format_version": 2, "config": {"base_url": f"http://127.0.0.1:1/{key}/v1"}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert holds_run(tmp_path, {"base_url": "http://127.0.0.1:1/***/v1"})
    with pytest.raises(InputError) as refusal:
        holds_run(tmp_path, {"base_url": "http://127.0.0.1:2/v1"})
    assert key not in str(refusal.value)
