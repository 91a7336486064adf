"""GRPO learns. A clean exit proves little."""

import math
from dataclasses import replace
from functools import partial
from statistics import fmean

from foveate.env import EnvConfig
from foveate.env.protocol import answer_reply
from foveate.policy import ModelConfig, load_policy, roll_out
from foveate.rewards import margins
from foveate.scripts import train
from foveate.scripts.cli import main
from foveate.scripts.demo import stages
from foveate.sft.dialogues import write_dialogues
from foveate.sft.teacher import teach
from foveate.storage.agent import save_agent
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
    monkeypatch.setattr(stages, "write_data", partial(stages.write_data, videos=2))
    for stage in ("sft", "grpo"):
        shortened = partial(lambda real, argv: real([*argv, "--max_steps", "3"]), getattr(train, stage))
        monkeypatch.setattr(train, stage, shortened)
    main(["demo", "--task", "mixed", "--output_dir", str(tmp_path)])
    records = read_records(tmp_path / "eval/grpo/trajectories.jsonl")
    assert [record["looked_inside"] is None for record in records].count(True) == 8 and len(records) == 10
    assert "| need no look " in capsys.readouterr().out


def test_margins_still_read_the_answer_after_sft_has_taught_the_tags(qwen, questions, tmp_path):
    env = EnvConfig(max_turns=1, frames_per_turn=1, max_new_tokens=100)
    labelled = [replace(question, answer="C") for question in questions]
    dialogues = [teach(question, lambda *_: answer_reply("C"), env, "") for question in labelled]
    write_dialogues(tmp_path / "d.jsonl", dialogues)
    save_agent(env, tmp_path)
    run("train_sft", qwen, tmp_path / "d.jsonl", tmp_path / "sft", "--max_steps 40 --learning_rate 1e-2")
    for trajectory in roll_out(
        load_policy(ModelConfig(model=str(tmp_path / "sft"), use_cpu=True)), labelled, probe=True
    ):
        assert trajectory.turns[0].completion.option_logprobs[2] > math.log(0.5) and margins(trajectory)[0] > 2
