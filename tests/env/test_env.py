import re
import subprocess
import sys
from dataclasses import replace

import pytest
from foveate.env import Answer, Call, EnvConfig, Invalid, VideoEnv
from foveate.env.patterns import numbers_pattern
from foveate.env.protocol import answer_reply, call_reply, parse_reply, select_reply
from foveate.errors import InputError
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

SUMMARY = "P: three frames O: a dog H: A U: the end R: look later"
quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def started(question, **config):
    env = VideoEnv([question], EnvConfig(**config))
    return env, env.reset()[0]


def times(observation):
    return [frame.time_s for frame in observation.frames]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("agent", ["revise", "uniform", "blind"])
def test_gymnasium_accepts_it(questions, agent):
    check_env(VideoEnv(questions, EnvConfig(agent=agent)), skip_render_check=True)


def test_the_environment_needs_no_torch():
    code = "import sys, foveate.env, foveate.tasks, foveate.scripts.train; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_episode_keeps_only_the_last_summary(questions):
    env, first = started(questions[0])
    assert times(first) == [3, 10, 16]
    assert first.frames[0].pixels().shape == (96, 64, 3)
    env.step(select_reply([0], SUMMARY.replace("dog", "cat")))
    later, reward, terminated, truncated, _ = env.step(select_reply([19, 4], SUMMARY, "a private thought"))
    assert (times(later), reward, terminated, truncated) == ([4, 19], 0, False, False)
    assert SUMMARY in later.text and "Seen: 0, 3, 4, 10, 16, 19." in later.text
    assert "cat" not in later.text and "private" not in later.text
    assert env.step(answer_reply("A"))[1:4] == (1, True, False)
    with pytest.raises(ResetNeeded):
        env.step(answer_reply("A"))


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("A", "malformed"),
        (answer_reply("A") + " or B", "malformed"),
        (answer_reply("A") + answer_reply("B"), "malformed"),
        (answer_reply("A or B"), "no_choice"),
        (answer_reply("Z"), "no_choice"),
        ("<think></think><select>1</select>", "no_summary"),
        (select_reply([1], "O: x P: y H: U: R:"), "no_summary"),
        (select_reply([], SUMMARY), "malformed"),
        (select_reply([20], SUMMARY), "out_of_range"),
        (select_reply([-1], SUMMARY), "out_of_range"),
        (select_reply([1, 10], SUMMARY), "already_seen"),
        (select_reply([0, 1, 2, 4], SUMMARY), "too_many"),
    ],
)
def test_a_mistake_costs_a_turn_and_gets_feedback(questions, reply, reason):
    env, first = started(questions[0])
    second, _, terminated, truncated, info = env.step(reply)
    assert (info["action"].reason, terminated, truncated) == (reason, False, False)
    assert info["action"].feedback in second.text
    assert second.frames == first.frames and "Turns left after this one: 2" in second.text


def test_the_last_turn_forces_an_answer(questions):
    env, _ = started(questions[0], max_turns=2)
    last = env.step(select_reply([1], SUMMARY))[0]
    assert last.must_answer and "must answer" in last.text
    *_, terminated, truncated, info = env.step(select_reply([2], SUMMARY))
    assert (terminated, truncated, info["action"].reason, len(env.state.seen)) == (True, False, "no_answer", 4)


def test_the_label_never_reaches_an_observation(questions):
    def observations(answer):
        env, first = started(replace(questions[0], answer=answer))
        replies = [select_reply([1], SUMMARY), "nonsense", answer_reply("A")]
        return [first, *(env.step(reply)[0] for reply in replies), env.memory_observation()]

    assert observations("A") == observations("B") == observations(None)


def test_baselines(questions):
    assert times(started(questions[0], agent="uniform")[1]) == [1, 3, 6, 8, 11, 13, 16, 18]
    assert len(set(times(started(questions[0], agent="uniform", frames_per_turn=32)[1]))) == 32
    blind = started(questions[0], agent="blind")[1]
    assert blind.must_answer and not blind.frames and "select" not in blind.instructions


@quick
@given(st.integers(300, 1200))
def test_the_token_budget_holds_and_never_cuts_a_frame(questions, budget):
    try:
        env, observation = started(questions[0], max_tokens=budget, max_new_tokens=32, max_turns=9)
    except InputError as error:
        assert "max_tokens" in str(error) and budget < 500
        return
    unseen = iter(sorted(set(range(20)) - {3, 10, 16}))
    while not observation.must_answer:
        wanted = [next(unseen) for _ in range(int(re.search(r"up to (\d)", observation.text)[1]))]
        observation, *_, info = env.step(select_reply(wanted, SUMMARY))
        assert isinstance(info["action"], Call) and times(observation) == wanted
        text = env.cost.text_tokens(observation.instructions + observation.text)
        assert text + sum(env.cost.frame_tokens(frame.size) for frame in env.state.seen) <= budget


PIECES = ["<think>", "</think>", "<summarize>", "</summarize>", "<select>", "</select>", "<answer>", "</answer>"]


@quick
@given(st.lists(st.sampled_from([*PIECES, SUMMARY, "1", "9" * 5000, ",", "A", "\u0663"]) | st.text(), max_size=12))
def test_no_reply_raises(questions, pieces):
    assert isinstance(started(questions[0])[0].step("".join(pieces))[4]["action"], Answer | Call | Invalid)


@pytest.mark.parametrize(
    "reply",
    [
        select_reply([1, 2], SUMMARY),
        answer_reply("B", "", (1, 2.5)),
        call_reply("focus", {"start_s": 1, "end_s": 2, "fps": 2, "frames": 1}, summary=SUMMARY),
        call_reply("crop", {"time_s": 1, "box": [0, 0, 0.5, 1]}, summary=SUMMARY),
    ],
    ids=["select", "answer", "focus", "crop"],
)
def test_no_stray_character_in_a_valid_reply_raises(questions, reply):
    """A sampled reply is mostly right. Python's regexes, `int` and `float` disagree on what is a space or a digit."""
    env, kinds = started(questions[0], tools=("select", "focus", "crop"))[0], set()
    for stray in ["\x1c", "\0", "\u00a0", "\u0663", "\u00b2", "\ufffd", "-", "_", "e999", "9" * 400, "\\ud800"]:
        for at in range(reply.rindex("><", 0, reply.index("1") + 1), len(reply)):
            env.reset()
            kinds.add(type(env.step(reply[:at] + stray + reply[at:])[4]["action"]))
    assert Invalid in kinds and kinds <= {Answer, Call, Invalid}


def test_tags_inside_a_block_are_text():
    summary = SUMMARY + " <answer>B</answer>"
    assert parse_reply(select_reply([1], summary, "<answer>C</answer>"), ("x", "y", "z")) == Call(
        "select", "1", summary
    )


@quick
@given(st.integers(1, 1300), st.sets(st.integers(0, 1300), max_size=6))
def test_the_grammar_offers_exactly_the_unseen_frames(count, seen):
    seen = sorted(index for index in seen if index < count)
    pattern = re.compile(numbers_pattern(count, seen))
    assert [i for i in range(1500) if pattern.fullmatch(str(i))] == [i for i in range(count) if i not in seen]
