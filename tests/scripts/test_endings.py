"""A command that the system or the user stops says so in one line."""

import errno
import subprocess
import sys
import time

import pytest
from foveate import progress
from foveate.env import EnvConfig
from foveate.errors import InputError, printable
from foveate.files import whole_file
from foveate.policy import ModelConfig
from foveate.scripts import commands
from foveate.scripts.arguments import parse
from foveate.scripts.cli import main
from foveate.storage.agent import save_agent


def ending_of(monkeypatch, error):
    def fail(_):
        raise error

    monkeypatch.setattr(commands, "questions", fail)
    with pytest.raises(SystemExit) as ended:
        main(["questions"])
    return ended.value.code


def test_ctrl_c_says_what_was_saved(monkeypatch, capsys):
    assert ending_of(monkeypatch, KeyboardInterrupt("saved checkpoint-7")) == 130
    assert capsys.readouterr().err.strip() == "foveate questions: stopped by Ctrl-C; saved checkpoint-7"


def test_the_disks_faults_get_a_remedy_and_ours_keep_their_traceback(monkeypatch):
    assert "free some space" in ending_of(monkeypatch, OSError(errno.ENOSPC, "No space left", "run/results.json"))
    assert "'run/x'; check the path" in ending_of(monkeypatch, OSError(errno.EROFS, "Read-only", "run/x"))
    with pytest.raises(OSError, match="Bad descriptor"):
        ending_of(monkeypatch, OSError(errno.EBADF, "Bad descriptor"))


def test_an_error_holds_no_control_code_and_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-123")
    said = ending_of(monkeypatch, InputError("id \x1b[2J\x9b\r\u202e\udce9 made-up-key-123"))
    assert said == r"foveate questions: id \x1b[2J\x9b\r\u202e\udce9 ***"
    assert printable("café\t中文\n") == "café\t中文\n"


def test_a_closed_pipe_ends_the_command_in_silence(tmp_path):
    row = '{"video": "a.mp4", "question": "Which?", "options": ["red", "blue"], "answer": "A"}\n'
    (tmp_path / "q.jsonl").write_text(row * 2000)
    command = [sys.executable, "-m", "foveate.scripts.cli", "questions", tmp_path / "q.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 141


def test_a_file_that_is_cut_short_leaves_the_old_one_and_no_draft(tmp_path):
    path = tmp_path / "results.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"results.json": "old"}


def test_progress_shows_before_the_first_item_arrives(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_S", 0.01)

    def arrives_once_shown():
        while "Playing" not in capsys.readouterr().err:
            time.sleep(0.01)
        yield 1

    assert list(progress.progress(arrives_once_shown(), "Playing", "question", total=1)) == [1]


def test_a_served_checkpoint_keeps_its_agent_and_other_names_reach_no_hub(tmp_path):
    save_agent(EnvConfig(max_turns=2), tmp_path)
    server = ["--base_url", "http://127.0.0.1:1/v1"]
    for name, turns in [(str(tmp_path), 2), ("/on/the/server", 4), ("a/b:c", 4)]:
        _, env = parse("test", [ModelConfig, EnvConfig], ["--model", name, *server])
        assert env.max_turns == turns
