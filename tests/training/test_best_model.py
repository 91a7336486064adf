"""The best model by `eval_data`: which one is kept, and that an interruption does not lose it."""

import json
import os
import signal

import pytest
from foveate.training import held_out
from foveate.training.run import Run
from runs import logged, run

FLAGS = "--max_steps 4 --save_steps 1 --save_total_limit 4 --learning_rate 1e-2"
SMALL = "--dialogues_per_step 1 --max_new_tokens 2"


@pytest.fixture
def sft(qwen, data, tmp_path, monkeypatch):
    """Trains in `tmp_path`. The evaluations are real, but report the given accuracies in turn."""

    def train(accuracies, flags="--load_best_model_at_end"):
        def summarize(records, summarize=held_out.summarize):
            accuracy = accuracies.pop(0)
            if isinstance(accuracy, BaseException):
                raise accuracy
            return summarize(records) | {"accuracy": accuracy}

        flags += f" --eval_data {data}/questions.jsonl --eval_steps 1"
        with monkeypatch.context() as patch:
            patch.setattr(held_out, "summarize", summarize)
            run("train_sft", qwen, data / "dialogues.jsonl", tmp_path, f"{FLAGS} {SMALL} {flags}")
        assert not accuracies

    return train


def assert_published(folder, step, accuracy):
    best = json.loads((folder / "best.json").read_text())
    assert best == {"format_version": 1, "step": step, "eval_accuracy": accuracy}
    assert [path.name for path in folder.glob("best-*")] == [f"best-{step}"]
    assert not (folder / f"best-{step}/state").exists()
    assert [entry["step"] for entry in logged(folder)[1]] == [0, 1, 2, 3, 4]
    weights = (folder / "model.safetensors").read_bytes()
    same = [n for n in (1, 2, 3, 4) if (folder / f"checkpoint-{n}/model.safetensors").read_bytes() == weights]
    assert same == ([step] if step else [])


def test_the_later_of_two_equally_good_models_is_published(sft, tmp_path, capsys):
    sft([0.25, 0.75, 0.75, 0.5, 0.25])
    assert_published(tmp_path, 2, 0.75)
    assert "The best model is that of step 2" in capsys.readouterr().err


def test_by_default_the_best_model_is_kept_beside_the_last(sft, tmp_path):
    sft([0.75, 0.5, 0.5, 0.25], "--save_total_limit 1")
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"best-1", "checkpoint-4"}
    assert (tmp_path / "model.safetensors").read_bytes() == (tmp_path / "checkpoint-4/model.safetensors").read_bytes()


def test_the_best_model_outlives_a_run_that_left_no_checkpoint(sft, tmp_path):
    with pytest.raises(SystemExit, match="130"):
        sft([0.75, KeyboardInterrupt()], "--save_steps 100")
    sft([0.5, 0.5, 0.5, 0.5], "--save_steps 100")
    assert json.loads((tmp_path / "best.json").read_text())["step"] == 1


def test_the_starting_model_can_win_across_a_resume(sft, tmp_path):
    with pytest.raises(SystemExit, match="130"):
        sft([0.75, 0.5, KeyboardInterrupt()])
    sft([0.5, 0.5, 0.25])
    assert_published(tmp_path, 0, 0.75)


def test_an_interruption_while_the_best_model_is_replaced_loses_nothing(sft, tmp_path, monkeypatch):
    def interrupted(self, best, keep_best=Run._keep_best):
        if best and best.step == 2:
            raise KeyboardInterrupt
        keep_best(self, best)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(Run, "_keep_best", interrupted)
        sft([0.25, 0.5, 0.75])
    assert {path.name for path in tmp_path.glob("best-*")} == {"best-1", "best-2"}
    sft([0.75, 0.5, 0.5])
    assert_published(tmp_path, 2, 0.75)


def test_an_evaluation_that_sigterm_put_off_is_made_on_resuming(sft, tmp_path, monkeypatch):
    def terminated(self, step, accuracy, commit_best=Run.commit_best):
        commit_best(self, step, accuracy)
        os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(Run, "commit_best", terminated)
        sft([0.25])
    sft([0.75, 0.5, 0.5, 0.5])
    assert_published(tmp_path, 1, 0.75)


def test_a_run_that_failed_in_its_first_step_starts_afresh(sft, tmp_path, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr("foveate.sft.sft.Sft.make_batch", interrupted)
        sft([1.0])
    sft([0.25, 0.25, 0.25, 0.25, 0.5], "--load_best_model_at_end --learning_rate 2e-2")
    assert_published(tmp_path, 4, 0.5)


def test_choosing_needs_held_out_questions(qwen, data, tmp_path):
    with pytest.raises(SystemExit, match=r"needs held-out questions.*--eval_data"):
        run("train_sft", qwen, data / "dialogues.jsonl", tmp_path / "out", "--load_best_model_at_end")
    assert not (tmp_path / "out").exists()
