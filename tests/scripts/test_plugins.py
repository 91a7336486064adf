"""The examples of docs/extending.md run as they stand, and mistakes in a plugin are named."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from foveate.env import TOOLS, EnvConfig, Frame, VideoEnv
from foveate.env.protocol import answer_reply, call_reply
from foveate.errors import InputError
from foveate.plugins import load_plugins
from foveate.policy import ModelConfig, SamplingConfig, Trajectory, load_policy, roll_out
from foveate.rewards import REWARDS, RewardConfig, eager_reward
from foveate.scripts.cli import main
from foveate.storage.records import read_records
from foveate.tasks import READERS, load_questions
from scripted_policy import Scripted

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
ITEM = '<item clip="{0}.mp4"><ask>Clip {0}?</ask><option>red</option><option right="yes">green</option></item>'


@pytest.fixture
def folder(tmp_path, data, monkeypatch):
    """A user's working directory. The tables are left as they were found."""
    for code in re.findall(r"```python\n(.*?)```", PAGE, re.S):
        (tmp_path / code.split()[1]).write_text(code)
    (tmp_path / "own.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
    (tmp_path / "quiz.xml").write_text(f"<quiz>{ITEM.format(0)}{ITEM.format(1)}</quiz>")
    for name in ("0.mp4", "1.mp4"):
        shutil.copy(data / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    before = [(table, dict(table)) for table in (TOOLS, REWARDS, READERS)]
    yield tmp_path
    for table, entries in before:
        table.clear()
        table.update(entries)


def test_all_three_train_from_the_config_and_the_checkpoint_runs_no_code(folder, qwen, capsys):
    flags = f"--config own.yaml --model {qwen} --data quiz.xml --output_dir out --max_steps 1 --use_cpu"
    flags += " --max_new_tokens 8 --num_generations 2 --constrain false"
    main(["train_grpo", *flags.split(), "--trajectory_steps", "1"])
    printed = "".join(capsys.readouterr())
    assert "Teach the format with more SFT" in printed and "The model is in out" in printed
    episodes = read_records(folder / "out/trajectories.jsonl")
    assert episodes and all(e["reward_terms"]["thrift"] == e["correct"] / (1 + e["frames"]) for e in episodes)
    assert "reward/thrift" in read_records(folder / "out/metrics.jsonl")[0]

    agent = (folder / "out/foveate.json").read_text()
    assert '"around"' in agent and ".py" not in agent
    (folder / "thrift.py").write_text((folder / "thrift.py").read_text() + "# changed\n")
    with pytest.raises(SystemExit, match="the plugins have changed"):
        main(["train_grpo", *flags.split()])
    del TOOLS["around"]
    with pytest.raises(SystemExit, match=r"tools names 'around'.*--plugins"):
        main(["ask", "0.mp4", "What?", "--model", "out", "--use_cpu"])


def test_the_reward_is_weighted_into_the_return(folder, questions):
    load_plugins(["thrift.py"])
    [played] = roll_out(Scripted(lambda _: answer_reply("A"), EnvConfig()), questions[:1])
    plain, own = RewardConfig(), RewardConfig(reward_funcs=("thrift",), reward_weights=(2,))
    assert eager_reward(played, own, 4).total - eager_reward(played, plain, 4).total == pytest.approx(2 / (1 + 3))


def test_the_reader_from_the_command_line(folder):
    command = re.search(r"```sh\nfoveate (.*?)\n", PAGE)[1].split()
    done = subprocess.run([sys.executable, "-m", "foveate.scripts.cli", *command], capture_output=True, check=True)
    assert json.loads(done.stdout.splitlines()[1]) == {
        "id": "quiz_2",
        "video_path": str(folder / "1.mp4"),
        "question": "Clip 1?",
        "options": ["red", "green"],
        "answer": "B",
    }


def test_the_tool_shows_its_frames_and_keeps_to_the_budget(folder, questions, monkeypatch):
    load_plugins(["around.py"])
    env = VideoEnv(questions, EnvConfig(tools=("around",), memory="none", max_turns=9, max_frames=8))
    observation, _ = env.reset(seed=0)
    assert '{"name": "around", "arguments": {"time_s": whole seconds}}' in observation.instructions
    assert "the video ends at 20 s" in env.step(call_reply("around", {"time_s": 20}))[0].text
    assert "time_s" in env.step(call_reply("around", {"time": 2}))[0].text
    assert [f.time_s for f in env.step(call_reply("around", {"time_s": 7}))[0].frames] == [6.5, 7, 7.5]
    for times, feedback in (([1, 2, 3], "1 to 2 frames, not 3"), ([], "not 0"), ([25], "before the video's end")):
        frames = [Frame(env.state.timeline.video, time_s) for time_s in times]
        monkeypatch.setattr(env.tools["around"], "look", lambda *_, frames=frames: [frames])
        assert feedback in env.step(call_reply("around", {"time_s": 7}))[0].text


def test_constrained_decoding_writes_the_tools_arguments(folder, questions, qwen):
    env = EnvConfig(tools=("around",), memory="none", max_turns=2, max_new_tokens=160)
    policy = load_policy(ModelConfig(model=qwen, use_cpu=True, plugins=("around.py",)), env)
    turns = [t.turns[0] for t in roll_out(policy, questions, SamplingConfig(temperature=1), episodes=4)]
    calls = [json.loads(re.split("</?tool_call>", t.completion.text)[1]) for t in turns if t.outcome != "answer"]
    assert calls and all(0 <= call["arguments"]["time_s"] <= 100_000 for call in calls)


def test_mistakes_are_named(folder, questions):
    with pytest.raises(InputError, match=r"nowhere\.py, which is not a \.py file"):
        load_questions("quiz.xml", plugins=("nowhere.py",))
    with pytest.raises(InputError, match=r"reader names 'quiz'.*--plugins"):
        load_questions("quiz.xml", reader="quiz")
    READERS.update(bare=lambda path: [{"question": "?"}], tuples=lambda path: [("a.mp4", "?")])
    with pytest.raises(InputError, match=r"row 1 of reader bare: video_path .* is missing"):
        load_questions("quiz.xml", reader="bare")
    with pytest.raises(InputError, match=r"row 1 of reader tuples: .*yield a dict"):
        load_questions("quiz.xml", reader="tuples")

    REWARDS.update(broken=lambda _: float("nan"), gain=len)
    with pytest.raises(InputError, match="reward broken gave nan on question q0"):
        eager_reward(Trajectory(question=questions[0]), RewardConfig(reward_funcs=("broken",)), 4)
    with pytest.raises(InputError, match="already a term called 'gain'"):
        RewardConfig(reward_funcs=("gain",))
    with pytest.raises(InputError, match="one finite number for each"):
        RewardConfig(reward_funcs=("broken",), reward_weights=(1, 2))
