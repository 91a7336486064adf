"""Advantages by hand, and the example of docs/extending.md that changes the algorithm."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from foveate.env import Question
from foveate.errors import InputError
from foveate.policy import Trajectory
from foveate.policy.local import LocalPolicy
from foveate.rewards import REWARDS, Reward
from foveate.rl.advantages import ADVANTAGES, ScoredEpisode, turn_advantages
from foveate.rl.config import GrpoConfig
from foveate.rl.loss import LOSSES
from foveate.storage.records import read_records
from foveate.tasks import write_questions
from launched import scripted
from runs import logged, run

QUESTION = Question(id="q", video_path="v", question="?", options=("x", "y"), answer="B")


def group_of(returns, turns=1):
    trajectory = Trajectory(question=QUESTION, turns=[None] * turns)
    return [ScoredEpisode(trajectory, Reward(total, {}, [])) for total in returns]


def advantages(returns, scale_rewards, batch_returns=()):
    return [first for [first] in turn_advantages(group_of(returns), "group_mean", scale_rewards, batch_returns)]


def test_advantages_by_hand():
    assert advantages([1, 2, 6], "none") == [-2, -1, 3]
    assert advantages([1, 2, 6], "group") == pytest.approx([x / (7**0.5 + 1e-4) for x in (-2, -1, 3)])
    assert advantages([1, 3], "batch", [1, 3, 5, 7]) == pytest.approx([x / ((20 / 3) ** 0.5 + 1e-4) for x in (-1, 1)])


@pytest.mark.parametrize("scale_rewards", ["none", "group", "batch"])
@pytest.mark.parametrize("returns", [[], [0.7], [0.1] * 3])
def test_episodes_that_tie_have_no_advantage(scale_rewards, returns):
    assert advantages(returns, scale_rewards, returns) == [0] * len(returns)


def test_a_tiny_difference_in_return_gives_a_tiny_advantage():
    returns = [1.0, 1.0, 0.99, 0.99]
    assert advantages(returns, GrpoConfig.scale_rewards) == pytest.approx([0.005, 0.005, -0.005, -0.005])
    assert min(map(abs, advantages(returns, "group"))) > 0.8


def test_a_function_may_give_a_number_or_one_for_each_turn(monkeypatch):
    monkeypatch.setitem(ADVANTAGES, "own", lambda group: [np.float32(2), np.array([1, -1])])
    assert turn_advantages(group_of([0, 1], turns=2), "own", "none", []) == [[2, 2], [1, -1]]


@pytest.mark.parametrize("values", [None, 1.0, [1], [1, math.nan], [1, [1]], [1, [1, None]], "12"])
def test_a_function_that_gives_anything_else_is_named(monkeypatch, values):
    monkeypatch.setitem(ADVANTAGES, "own", lambda group: values)
    with pytest.raises(InputError, match="advantage_func own must return an entry for each of the 2 episodes"):
        turn_advantages(group_of([0, 1], turns=2), "own", "none", [])


def test_the_example_of_the_docs_trains(qwen, questions, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    (tmp_path / "variant.py").write_text(re.search(r"```python\n(# variant.py.*?)```", page, re.S)[1])
    (tmp_path / "variant.yaml").write_text(re.search(r"```yaml\n(plugins: \[variant.*?)```", page, re.S)[1])
    write_questions(tmp_path / "q.jsonl", [Question(**vars(questions[0]) | {"id": "long"})])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalPolicy, "complete", scripted)
    for table, name in ((REWARDS, "brevity"), (ADVANTAGES, "to_go"), (LOSSES, "reinforce")):
        monkeypatch.setitem(table, name, None)  # The plugin's entry is removed after the test.
    flags = "--config variant.yaml --max_steps 1 --num_generations 3 --max_new_tokens 2 --max_pixels 3136"
    run("train_grpo", qwen, "q.jsonl", "out", flags)

    right, *wrong = read_records(tmp_path / "out/trajectories.jsonl")
    assert right["reward_terms"]["brevity"] == -8
    assert len(set(right["turn_advantages"])) == 4
    assert right["advantage"] > 0.5 and all(episode["advantage"] < 0 for episode in wrong)
    [step], _ = logged(tmp_path / "out")
    assert step["grad_norm"] > 0
