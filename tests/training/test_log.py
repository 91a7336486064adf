"""The figures in `metrics.jsonl` are true."""

import json
from dataclasses import replace

import pytest
from foveate.engine.device import Stopwatch
from foveate.policy.local import LocalPolicy
from foveate.scripts.cli import main
from foveate.tasks import write_questions
from foveate.training import held_out
from runs import logged, run

FLAGS = "--max_steps 5 --dialogues_per_step 1 --max_new_tokens 2"


def test_a_line_holds_the_means_of_its_own_steps_and_no_evaluation(qwen, data, tmp_path, monkeypatch):
    """On this clock an optimizer step takes one second, and an evaluation a hundred."""
    spent = []

    def take(stopwatch):
        seconds = sum(spent) or 1
        spent.clear()
        return {"optimizer": seconds}

    def evaluating(*arguments, episodes=held_out.scored_episodes):
        spent.append(100)
        return episodes(*arguments)

    monkeypatch.setattr(Stopwatch, "take", take)
    monkeypatch.setattr(held_out, "scored_episodes", evaluating)
    run("train_sft", qwen, data / "dialogues.jsonl", tmp_path / "each", FLAGS)
    spent.clear()
    flags = f"{FLAGS} --logging_steps 3 --eval_data {data}/questions.jsonl --eval_steps 2"
    run("train_sft", qwen, data / "dialogues.jsonl", tmp_path / "some", flags)
    losses = [step["loss"] for step in logged(tmp_path / "each")[0]]
    lines = logged(tmp_path / "some")[0]
    assert [(line["step"], line["time/optimizer"]) for line in lines] == [(3, 1), (5, 1)]
    assert [line["loss"] for line in lines] == pytest.approx([sum(losses[:3]) / 3, sum(losses[3:]) / 2], 1e-4)


def test_held_out_accuracy_is_that_of_eval(qwen, data, questions, tmp_path, monkeypatch, capsys):
    """Of three labelled questions, a reply in prose gets one right and one wrong, and the third has no video."""

    def in_prose(policy, requests, complete=LocalPolicy.complete):
        return [replace(completion, text="The answer is A.") for completion in complete(policy, requests)]

    monkeypatch.setattr(LocalPolicy, "complete", in_prose)
    (tmp_path / "cut.mp4").write_text("no video")
    rows = [*questions[:2], replace(questions[2], answer=None), replace(questions[3], video_path=f"{tmp_path}/cut.mp4")]
    write_questions(tmp_path / "val.jsonl", rows)
    flags = f"{FLAGS} --max_steps 1 --eval_data {tmp_path}/val.jsonl"
    run("train_sft", qwen, data / "dialogues.jsonl", tmp_path / "run", flags)
    assert "Held-out question q3 counts as wrong" in capsys.readouterr().err
    main(f"eval --model {tmp_path}/run --data {tmp_path}/val.jsonl --output_dir {tmp_path}/eval --use_cpu".split())
    results = json.loads((tmp_path / "eval/results.json").read_text())
    assert logged(tmp_path / "run")[1][0]["eval_accuracy"] == results["accuracy"] == 1 / 3
    assert results["trained_on"] >= 2
