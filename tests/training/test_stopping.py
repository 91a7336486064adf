"""Ctrl-C during training."""

import json
import signal

import pytest
from foveate.sft.sft import Sft
from foveate.training import held_out
from foveate.training.stopping import StopSignals
from runs import logged, run

FLAGS = "--max_steps 4 --dialogues_per_step 1 --max_new_tokens 2"


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """It is ignored where the tests run as a background job."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def press_in_step_2(monkeypatch, times):
    def check(stage, step, means):
        for _ in range(times if step == 2 else 0):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Sft, "check", check)


@pytest.mark.parametrize("save_steps", [2, 100])
def test_ctrl_c_saves_the_step_and_says_so_in_one_line(qwen, data, tmp_path, monkeypatch, capsys, save_steps):
    flags = f"{FLAGS} --save_steps {save_steps}"
    press_in_step_2(monkeypatch, times=1)
    with pytest.raises(SystemExit, match="130"):
        run("train_sft", qwen, data / "dialogues.jsonl", tmp_path, flags)
    assert f"stopped by Ctrl-C; saved {tmp_path}/checkpoint-2;" in capsys.readouterr().err.splitlines()[-1]
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    run("train_sft", qwen, data / "dialogues.jsonl", tmp_path, flags)
    assert json.loads((tmp_path / "launches.json").read_text())["launches"][1]["from"].endswith("checkpoint-2")


def test_a_second_ctrl_c_stops_at_once(qwen, data, tmp_path, monkeypatch):
    press_in_step_2(monkeypatch, times=2)
    with pytest.raises(SystemExit, match="130"):
        run("train_sft", qwen, data / "dialogues.jsonl", tmp_path, FLAGS)
    assert len(logged(tmp_path)[0]) == 1 and not list(tmp_path.glob("checkpoint-*"))


@pytest.mark.parametrize(("flag", "steps"), [("", [2, 4]), ("--load_best_model_at_end", [0, 2, 4])])
def test_ctrl_c_puts_an_evaluation_off_and_no_part_of_it_is_scored(qwen, data, tmp_path, monkeypatch, flag, steps):
    def interrupted(*arguments, episodes=held_out.scored_episodes):
        for record in episodes(*arguments):
            signal.raise_signal(signal.SIGINT)
            yield record

    flags = f"{FLAGS} --eval_data {data}/questions.jsonl --eval_steps 2 {flag}"
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(held_out, "scored_episodes", interrupted)
        run("train_sft", qwen, data / "dialogues.jsonl", tmp_path, flags)
    assert logged(tmp_path)[1] == [] and len(logged(tmp_path)[0]) == steps[0]
    run("train_sft", qwen, data / "dialogues.jsonl", tmp_path, flags)
    assert [(entry["step"], entry["eval_questions"]) for entry in logged(tmp_path)[1]] == [(n, 4) for n in steps]


def test_a_background_job_goes_on_ignoring_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with StopSignals() as signals:
        signal.raise_signal(signal.SIGINT)
    assert not signals.on_any_rank()
