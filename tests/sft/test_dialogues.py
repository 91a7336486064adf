"""Dialogue files: how they find their videos, and how `foveate dialogues` writes them."""

import json
import os
import resource
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from foveate.env import EnvConfig, VideoError
from foveate.errors import InputError
from foveate.sft import scripted
from foveate.sft.dialogues import DialogueTurn, read_dialogues, replay
from foveate.sft.locations import folder_replaced_by, moved
from foveate.tasks import DataConfig

SUBTITLES = "1\n00:00:00,000 --> 00:00:20,000\nHello there\n"
ENV = EnvConfig()


def write_rows(path, rows):
    base = {"video": "clips/a/0.mp4", "question": "Which?", "options": ["red", "blue"], "answer": "A"}
    path.write_text("".join(json.dumps({"id": f"q{n}"} | base | row) + "\n" for n, row in enumerate(rows)))


def write_scripted(project, env=ENV):
    scripted.write_scripted_dialogues(DataConfig(data=str(project / "q.jsonl")), env, str(project / "runs/d"), 1, 0)
    return project / "runs/d/dialogues.jsonl"


def as_version_1(path):
    records = [json.loads(line) for line in path.read_text().splitlines()]
    old = [{"format_version": 1, "question": record["question"], "turns": record["turns"]} for record in records]
    path.write_text("".join(json.dumps(record) + "\n" for record in old))


def videos_in(path, videos=None):
    dialogues = read_dialogues(path, videos)
    assert "Hello there" in replay(dialogues[0], ENV).lessons[0][0].text
    assert replay(dialogues[1], ENV).answer == "A"
    return [Path(dialogue.question.video_path) for dialogue in dialogues]


@pytest.fixture
def project(data, tmp_path):
    """Two videos with the same name in two folders, and subtitles for the first."""
    project = tmp_path / "old"
    for folder, source in (("a", "0.mp4"), ("b", "2.mp4")):
        (project / "clips" / folder).mkdir(parents=True)
        shutil.copy(data / source, project / "clips" / folder / "0.mp4")
    (project / "0.srt").write_text(SUBTITLES)
    write_rows(project / "q.jsonl", [{"subtitle_path": "0.srt"}, {"video": "clips/b/0.mp4"}])
    return project


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_dialogues_use_the_videos_of_a_moved_or_copied_project(project, tmp_path, relocate):
    write_scripted(project)
    new = Path(relocate(project, tmp_path / "new"))
    assert videos_in(new / "runs/d/dialogues.jsonl") == [new / "clips/a/0.mp4", new / "clips/b/0.mp4"]


def test_dialogues_that_move_alone_find_the_videos_where_they_were(project, tmp_path):
    alone = shutil.move(write_scripted(project), tmp_path / "alone.jsonl")
    assert videos_in(alone) == [project / "clips/a/0.mp4", project / "clips/b/0.mp4"]


@pytest.mark.parametrize("folder", ["clips", "."])
def test_dialogues_of_version_1_open_and_follow_videos_after_a_move(project, tmp_path, folder):
    as_version_1(path := write_scripted(project))
    assert videos_in(path)[0] == project / "clips/a/0.mp4"
    new = project.rename(tmp_path / "new")
    assert videos_in(new / "runs/d/dialogues.jsonl", new / folder) == [new / "clips/a/0.mp4", new / "clips/b/0.mp4"]


def test_a_changed_video_is_noticed_unless_its_folder_is_asked_for(project, data):
    path = write_scripted(project)
    shutil.copy(data / "0.mp4", project / "clips/b/0.mp4")
    for videos in (None, project / "clips"):
        with pytest.raises(VideoError, match=r"b/0\.mp4 has changed since"):
            replay(read_dialogues(path, videos)[1], ENV)
    fixed = shutil.copytree(project / "clips", project / "fixed")
    assert videos_in(path, fixed) == [fixed / "a/0.mp4", fixed / "b/0.mp4"]
    with pytest.raises(InputError, match=r"holds none of the dialogues' videos, such as a/0\.mp4"):
        read_dialogues(path, data)


def test_a_missing_video_is_not_replaced_by_its_namesake(tmp_path):
    for name in ("a/1.mp4", "a/2.mp4", "3.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    paths = [f"/gone/clips/a/{number}.mp4" for number in (1, 2, 3)]
    assert moved(paths[2], folder_replaced_by(str(tmp_path), paths), str(tmp_path)) == str(tmp_path / "a/3.mp4")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"turns": []}, "turns"),
        ({"turns": [{"frame_times_s": []}]}, r"turns\.0\.reply"),
        ({"question": {"question": "Which?"}}, "no video_path"),
        ({"format_version": 99}, "upgrade foveate"),
    ],
)
def test_a_damaged_line_is_named(project, change, message):
    path = write_scripted(project)
    first, second = path.read_text().splitlines()
    path.write_text(f"{first}\n{json.dumps(json.loads(second) | change)}\n")
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        read_dialogues(path)


@pytest.mark.parametrize(
    ("thought", "message"), [("\ud83d", "half of a character"), ("so " * 10**5, "max_tokens")], ids=["half", "long"]
)
def test_a_reply_that_cannot_be_learned_is_named(project, thought, message):
    dialogue = read_dialogues(write_scripted(project))[0]
    turn = DialogueTurn(dialogue.turns[0].frame_times_s, f"<think>{thought}</think><answer>A</answer>")
    with pytest.raises(InputError, match=f"line 1.*{message}"):
        replay(replace(dialogue, turns=(turn,)), ENV)


def test_a_bad_video_or_row_is_named_once_and_the_rest_is_written(project, capsys):
    os.truncate(project / "clips/b/0.mp4", 600)
    answers = ["x < 5", "<|im_end|>", "the tag </answer> on a slide"]
    bad = [{"video": "clips/b/0.mp4"}, {"video": "clips/b/0.mp4"}, {"question": "word " * 20000}]
    write_rows(project / "q.jsonl", [*bad, *({"options": [], "answer": answer} for answer in answers)])
    dialogues = read_dialogues(write_scripted(project))
    assert [replay(dialogue, ENV).answer for dialogue in dialogues] == answers
    said = capsys.readouterr()
    assert said.err.count("b/0.mp4") == 1 and "Skipping question q2" in said.err
    assert "Wrote 3 dialogues" in said.out and "skipped 3 of the 6" in said.out


def test_an_interruption_or_a_full_disk_leaves_no_file(project, monkeypatch):
    def interrupted(question, *arguments, play=scripted.play_scripted):
        if question.id == "q1":
            raise KeyboardInterrupt
        return play(question, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scripted, "play_scripted", interrupted)
        write_scripted(project)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for most_bytes in (100, 3000):  # The second has room for the dialogues, and none for the agent's settings.
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1]))
        try:
            with pytest.raises(InputError, match="Free some space"):
                write_scripted(project)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not list((project / "runs/d").iterdir())
    assert len(read_dialogues(write_scripted(project))) == 2


def test_the_folder_and_the_agent_are_checked_before_any_question_is_read(project):
    (project / "q.jsonl").unlink()
    with pytest.raises(InputError, match="has no observer"):
        write_scripted(project, EnvConfig(agent="lenswalk", observer="eyes"))
    (project / "runs").touch()
    with pytest.raises(InputError, match="runs is not a folder"):
        write_scripted(project)
