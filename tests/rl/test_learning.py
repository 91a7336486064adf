"""GRPO learns. A clean exit proves little."""

from dataclasses import replace
from functools import partial
from statistics import fmean

from foveate.scripts import demo, train
from foveate.scripts.cli import main
from foveate.storage.records import read_records
from foveate.tasks import write_questions
from runs import logged, run


def test_the_reward_rises_from_random_weights_and_no_reply_is_malformed(qwen, questions, tmp_path):
    write_questions(tmp_path / "q.jsonl", [replace(question, answer="C") for question in questions])
    flags = "--max_steps 14 --learning_rate 3e-3 --lr_scheduler_type constant --questions_per_step 4 --beta 0"
    flags += " --max_turns 2 --frames_per_turn 1 --max_new_tokens 110 --max_pixels 3136"
    run("train_grpo", qwen, tmp_path / "q.jsonl", tmp_path / "out", flags)
    steps, _ = logged(tmp_path / "out")
    assert steps[0]["reward"] < 0.7 and fmean(step["reward"] for step in steps[-3:]) > 1.0
    assert all(step["invalid_rate"] == 0 for step in steps)


def test_the_demo_goes_from_no_files_to_its_tables(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "write_data", partial(demo.write_data, videos=2))
    for stage in ("sft", "grpo"):
        shortened = partial(lambda real, argv: real([*argv, "--max_steps", "3"]), getattr(train, stage))
        monkeypatch.setattr(train, stage, shortened)
    main(["demo", "--task", "mixed", "--output_dir", str(tmp_path)])
    records = read_records(tmp_path / "eval/grpo/trajectories.jsonl")
    assert [record["looked_inside"] is None for record in records].count(True) == 8 and len(records) == 10
    assert "| need no look " in capsys.readouterr().out
