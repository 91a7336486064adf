import json
import re
from dataclasses import replace

import numpy as np
import pytest
from clips import FPS, index_of, write_clip
from foveate.env import Call, EnvConfig, Invalid, Question, VideoEnv, write_video
from foveate.env.protocol import answer_reply, call_reply, select_reply
from foveate.policy import ModelConfig, SamplingConfig, load_policy, roll_out
from foveate.scripts.cli import main
from foveate.sft.dialogues import replay, write_dialogues
from foveate.sft.teacher import format_teacher, teach
from foveate.video.frame import read_frames
from foveate.video.subtitles import Subtitles
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import says, serving

ALL = ("select", "scan", "focus", "stitch", "crop")
SUMMARY = "P: a O: b H: c U: d R: e"
quick = settings(derandomize=True, deadline=None, max_examples=80, database=None)


class Observer:
    def __init__(self):
        self.batches = []

    def __call__(self, prompts):
        self.batches.append(prompts)
        number = len(self.batches)
        return [f"report {number}" if prompt.frames else f"S1 | dog {number} | 0-1" for prompt in prompts]


def started(question, **config):
    env = VideoEnv([question], EnvConfig(**{"agent": "lenswalk"} | config), observer=Observer())
    return env, env.reset()[0]


def times(env, tool, **arguments):
    assert isinstance(env.step(call_reply(tool, arguments))[4]["action"], Call)
    return [frame.time_s for frame in env.state.shown]


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Ten seconds whose frames show their own index."""
    path = write_clip(tmp_path_factory.mktemp("counting") / "clip.mp4", count=10 * FPS)
    return Question(id="counting", video_path=str(path), question="?", options=("x", "y"), answer="A")


@pytest.fixture(scope="module")
def hour(tmp_path_factory, counting):
    path = tmp_path_factory.mktemp("hour") / "hour.mp4"
    write_video(path, [np.zeros((16, 16, 3), np.uint8)] * 360, fps=0.1)
    return replace(counting, video_path=str(path))


def test_the_papers_rates_and_budgets(hour):
    env, first = started(hour, observer="eyes")
    assert not first.frames
    assert times(env, "scan", start_s=0, end_s=16) == [2, 6, 10, 14]
    assert times(env, "focus", start_s=10, end_s=13) == [10.5, 11.5, 12.5]
    assert times(env, "focus", start_s=10, end_s=11, frames=2) == [10.25, 10.75]
    assert times(env, "focus", start_s=10, end_s=11, frames=9, fps=2) == [10.25, 10.75]
    assert len(times(env, "focus", start_s=0, end_s=3600)) == 32
    assert len(times(env, "scan", start_s=0, end_s=9999, slices=12)) == 180
    assert [len(prompt.frames) for prompt in env.observer.batches[-2]] == [15] * 12
    stitched = times(env, "stitch", segments=[{"start_s": 0, "end_s": 100}, {"start_s": 500, "end_s": 650, "fps": 2}])
    assert (sum(time_s < 100 for time_s in stitched), len(stitched), len(env.observer.batches[-2])) == (32, 128, 1)


seconds = st.floats(-1, 12) | st.integers(0, 11)
rate = {"fps": st.floats(1e-3, 1000)}
count = {"frames": st.integers(1, 300)}
span = st.tuples(seconds, seconds).map(lambda pair: dict(zip(("start_s", "end_s"), sorted(pair))))


def spans(**optional):
    return st.builds(dict.__or__, span, st.fixed_dictionaries({}, optional=optional))


CALLS = st.one_of(
    st.tuples(st.just("focus"), spans(**rate, **count)),
    st.tuples(st.just("scan"), spans(**rate, **count, slices=st.integers(1, 12))),
    st.tuples(
        st.just("stitch"), st.fixed_dictionaries({"segments": st.lists(spans(**rate), max_size=4)}, optional=count)
    ),
)


@quick
@given(st.lists(CALLS, min_size=1, max_size=3), st.sampled_from([None, "eyes"]), st.none() | st.integers(1, 60))
def test_no_tool_exceeds_its_budget_or_interval_and_every_timestamp_is_true(counting, calls, observer, max_frames):
    env, _ = started(replace(counting, usable_duration_s=9), observer=observer, max_frames=max_frames)
    budgets = dict(zip(("scan", "focus", "stitch"), (180, 32, 128) if observer else (16, 8, 12)))
    spent = 0
    for tool, arguments in calls:
        observation, _, done, _, info = env.step(call_reply(tool, arguments))
        if done or isinstance(info["action"], Invalid):
            break
        prompts = env.observer.batches[-2] if observer else [observation]
        frames = [frame for prompt in prompts for frame in prompt.frames]
        stamps = [float(stamp) for prompt in prompts for stamp in re.findall(r"Frame at (\S+) s:", prompt.text)]
        segments, spent = arguments.get("segments", [arguments]), spent + len(frames)
        assert 1 <= len(frames) <= min(budgets[tool], arguments.get("frames", 999)) and spent <= (max_frames or 999)
        assert all(any(s["start_s"] <= stamp < min(s["end_s"], 9) for s in segments) for stamp in stamps)
        if all("fps" in s for s in segments):
            assert len(frames) <= sum(max(1, (s["end_s"] - s["start_s"] + 0.01) * s["fps"]) for s in segments)
        assert [index_of(image) for image in read_frames(frames)] == [int(stamp * FPS + 1e-6) for stamp in stamps]


@quick
@given(seconds, st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_a_crop_holds_the_sources_own_pixels(counting, time_s, edges):
    env, _ = started(counting, tools=("crop",))
    (left, right), (top, bottom) = sorted(edges[:2]), sorted(edges[2:])
    observation, *_, info = env.step(call_reply("crop", {"time_s": time_s, "box": [left, top, right, bottom]}))
    if isinstance(info["action"], Invalid):
        assert not 0 <= time_s <= 10 or min((right - left) * 128, (bottom - top) * 64) < 9
        return
    [frame], stamp = observation.frames, float(re.search(r"Crop at (\S+) s", observation.text)[1])
    whole = frame.video.frames_at([stamp])[0]
    assert abs(stamp - time_s) < 0.011 and frame.pixels().shape[1::-1] == frame.size
    assert (frame.pixels() == whole[round(top * 64) : round(bottom * 64), round(left * 128) : round(right * 128)]).all()


@pytest.mark.parametrize(
    ("tool", "arguments", "feedback"),
    [
        ("focus", {"start_s": 5}, "end_s: Field required"),
        ("focus", {"start_s": 5, "end_s": 5}, "before end_s"),
        ("focus", {"start_s": 10, "end_s": 15}, "end at 10 s"),
        ("focus", {"start_s": 0, "end_s": float("nan")}, "end_s"),
        ("scan", {"start_s": 0, "end_s": 5, "fps": 0}, "fps"),
        ("scan", {"start_s": 0, "end_s": 5, "slice": 2}, "slice"),
        ("stitch", {"segments": [{"start_s": 0, "end_s": 5}] * 2, "frames": 1}, "each segment"),
        ("crop", {"time_s": 1, "box": [10, 10, 50, 50]}, "box.0"),
        ("crop", {"time_s": 1, "box": [0.5, 0, 0.2, 1]}, "left less than right"),
        ("zoom", {}, "one of: select, scan"),
        ("select", {}, "one of"),
        ("focus", [1], "JSON object"),
    ],
)
def test_bad_arguments_come_back_as_feedback(counting, tool, arguments, feedback):
    env, first = started(counting, tools=ALL, frames_per_turn=1)
    observation, _, done, _, info = env.step(call_reply(tool, arguments))
    assert isinstance(info["action"], Invalid) and not done and feedback in observation.text
    assert observation.frames == first.frames and not env.state.memory


KEYS = st.sampled_from(["start_s", "end_s", "fps", "frames", "slices", "segments", "box", "time_s", "query"])
LEAVES = st.none() | st.floats() | st.integers() | st.text(st.characters(), max_size=3) | st.just(10**400)


@quick
@given(st.sampled_from(ALL), st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_no_call_raises(counting, tool, arguments):
    reply = f"<think></think><tool_call>{json.dumps({'name': tool, 'arguments': arguments})}</tool_call>"
    assert isinstance(started(counting, tools=ALL, frames_per_turn=1)[0].step(reply)[4]["action"], Call | Invalid)


def test_twenty_calls_and_then_a_forced_answer(counting):
    env, observation = started(counting, observer="eyes")
    for number in range(20):
        assert not observation.must_answer
        observation, *_ = env.step(call_reply("focus", {"start_s": 0, "end_s": 2, "query": f"query {number}"}))
    assert observation.must_answer and not observation.functions and not observation.frames
    assert re.findall(r"query (\d+)|report (\d+)", observation.text) == [
        pair for number in range(20) for pair in ((str(number), ""), ("", str(2 * number + 1)))
    ]
    assert re.findall(r"dog \d+", observation.text) == ["dog 40"] and "dog 38" in env.observer.batches[-1][0].text
    assert env.step(answer_reply("A"))[1:3] == (1, True)


def test_anchors_and_the_table_can_be_switched_off(counting):
    env, _ = started(counting, observer="eyes", anchors=False, subject_table=False)
    observation, *_ = env.step(call_reply("focus", {"start_s": 0, "end_s": 2, "query": "Who?"}))
    [[prompt]] = env.observer.batches
    assert prompt.text == "Frame:\nFrame:\nQuery: Who?" and "Subjects" not in observation.text


def test_without_an_observer_the_policy_keeps_the_table(counting):
    env, _ = started(counting)
    reply = call_reply("focus", {"start_s": 0, "end_s": 2}, "a note")
    env.step(reply.replace("<tool_call>", "<subjects>S1 | a cat | 0-2</subjects><tool_call>"))
    observation, *_ = env.step(call_reply("focus", {"start_s": 4, "end_s": 5}))
    assert "S1 | a cat | 0-2" in observation.text and "a note" in observation.text and len(observation.frames) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("observer", [None, "eyes"])
@pytest.mark.parametrize("memory", ["summary", "history", "none"])
def test_tools_and_memories_combine(counting, memory, observer):
    config = EnvConfig(tools=ALL, memory=memory, observer=observer, max_turns=6)
    check_env(env := VideoEnv([counting], config, observer=lambda p: ["seen"] * len(p)), skip_render_check=True)
    env.reset()
    for reply in (
        call_reply("crop", {"time_s": 2, "box": [0, 0, 0.5, 0.5]}, summary=SUMMARY),
        call_reply("focus", {"start_s": 2, "end_s": 3}, summary=SUMMARY),
        select_reply([2], SUMMARY),
    ):
        observation, *_, info = env.step(reply)
        assert isinstance(info["action"], Call) and len(observation.frames) == (not observer)
    assert "Seen: 1, 2, 5, 8." in observation.text and bool(env.state.memory) == (memory != "none")


@pytest.mark.parametrize("memory", ["summary", "history"])
def test_the_scripted_teacher_uses_every_tool_validly(counting, memory):
    env = EnvConfig(tools=ALL, memory=memory)
    dialogues = [teach(counting, format_teacher, env, str(seed)) for seed in range(40)]
    assert all(len(replay(dialogue, env).lessons) == len(dialogue.turns) for dialogue in dialogues)
    assert all(tool in str([dialogue.turns for dialogue in dialogues]) for tool in ALL)


def test_subtitles_stand_beside_their_frames_and_count_in_the_budget(counting, tmp_path):
    cues = f"1\n00:00:04,500 --> 00:00:05,500\nHello\n\n2\n00:00:07,000 --> 00:00:07,500\n{'word ' * 900}\n"
    (tmp_path / "s.srt").write_text(cues)
    question = replace(counting, subtitles=Subtitles(str(tmp_path / "s.srt")))
    env, first = started(question, agent="revise", max_tokens=1500)
    assert "Frame 1 (1.0 s):\nFrame 5 (5.0 s):\nSubtitle: Hello\nFrame 8" in first.text
    assert env.step(select_reply([7], SUMMARY))[4]["action"].reason == "over_budget"
    assert isinstance(env.step(select_reply([6], SUMMARY))[4]["action"], Call)
    env, _ = started(question, observer="eyes")
    times(env, "focus", start_s=4, end_s=6, frames=1)
    assert "Subtitle: Hello" in env.observer.batches[0][0].text


@pytest.mark.parametrize("hub_qwen", ["tied"], indirect=True)
def test_qwen_reads_and_writes_its_own_tool_call_token(hub_qwen, counting):
    config = EnvConfig(agent="lenswalk", tools=ALL, frames_per_turn=1, observer=hub_qwen)
    policy = load_policy(ModelConfig(model=hub_qwen, use_cpu=True), config)
    observation = VideoEnv([counting], config, observer=Observer()).reset()[0]
    constraints = policy.sampler.constraints
    for tool, arguments in {
        "scan": {"start_s": 0, "end_s": 10, "fps": 0.25, "slices": 12},
        "focus": {"start_s": 1.5, "end_s": 3, "frames": 4},
        "stitch": {"segments": [{"start_s": 0, "end_s": 1}, {"start_s": 5, "end_s": 6, "fps": 2}]},
        "crop": {"time_s": 2.25, "box": [0, 0.125, 0.5, 1]},
    }.items():
        ids = policy.renderer.reply(reply := call_reply(tool, arguments | {"query": "Who is it?"}, "Let me see."))
        assert ids.count(151657) == ids.count(151658) == 1 and policy.renderer.decode(ids) == reply
        constraints.start([observation.grammar])
        for token in ids:
            assert constraints.allowed(np.array([0]))[0, token // 32] >> token % 32 & 1
            constraints.advance(0, token)
    assert max(policy.renderer.reply("<|im_end|><|image_pad|><|fim_pad|>")[:-1]) < 151643


def test_a_local_reasoner_and_a_local_observer(qwen, smolvlm, questions):
    env = EnvConfig(agent="lenswalk", observer=smolvlm, max_turns=3, max_new_tokens=200, tools=("scan", "focus"))
    policy = load_policy(ModelConfig(model=qwen, use_cpu=True), env)
    played = list(roll_out(policy, questions, SamplingConfig(temperature=1), episodes=4))
    assert all(each.answer and not each.error for each in played)
    assert {turn.outcome for each in played for turn in each.turns} <= {"scan", "focus", "bad_arguments", "answer"}
    assert any(each.frames and each.tokens["observer_reply"] for each in played)


def test_sft_and_grpo_train_on_tool_episodes_and_with_an_observer(qwen, data, questions, tmp_path):
    env = EnvConfig(tools=("focus", "crop"), memory="history", max_turns=2, max_new_tokens=96)
    looks = [call_reply("focus", {"start_s": 0, "end_s": 2}), call_reply("crop", {"time_s": 1, "box": [0, 0, 1, 0.5]})]

    def teacher(_, observation, rng):
        return answer_reply(rng.choice("ABC")) if observation.must_answer else rng.choice(looks)

    dialogues = [teach(question, teacher, env, f"{question.id}{n}") for question in questions for n in "abc"]
    write_dialogues(tmp_path / "d.jsonl", dialogues)
    sft = f"--data {tmp_path}/d.jsonl --tools focus crop --memory history --max_turns 2 --max_new_tokens 96"
    sft += f" --max_steps 80 --learning_rate 1e-2 --dialogues_per_step 4 --output_dir {tmp_path}/sft"
    main(["train_sft", "--model", qwen, "--use_cpu", *sft.split()])
    grpo = f"train_grpo --model {tmp_path}/sft --data {data}/questions.jsonl --use_cpu --max_steps 1 --output_dir"
    with serving(says("something")) as server:
        for name, flags in {"direct": "", "observed": f"--observer eyes --observer_base_url {server.url}"}.items():
            main(f"{grpo} {tmp_path}/{name} --questions_per_step 4 {flags}".split())
            log = json.loads((tmp_path / name / "metrics.jsonl").read_text().splitlines()[0])
            assert log["grad_norm"] > 0 and log["abs_advantage"] > 0 and log["sampler_gap"] < 1e-4
            assert name == "observed" or (log["frames"] > 3 and log["reward/gain"] > 0)
    assert len(server.bodies) >= 32 and server.url not in (tmp_path / "observed/foveate.json").read_text()
