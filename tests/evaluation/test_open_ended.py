"""Answers in words, their judge, and the intervals that answers cite."""

import json
import math
from dataclasses import replace

import pytest
import torch
from foveate.engine.plain import chat_messages, plain_logprobs, processor_inputs
from foveate.env import Answer, EnvConfig, Question, VideoEnv
from foveate.env.answers.text import normalized
from foveate.env.protocol import answer_reply, parse_reply, select_reply
from foveate.errors import InputError
from foveate.evaluation import evaluate
from foveate.policy import Completion, ModelConfig, SamplingConfig, Trajectory, Turn, load_policy, roll_out
from foveate.policy.judge import read_verdict
from foveate.rewards import RewardConfig, eager_reward, margins
from foveate.scripts.cli import main
from foveate.storage.records import read_records
from foveate.tasks import write_questions
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted_policy import Scripted
from servers import fails, says, serving, text_of
from transformers import AutoModelForImageTextToText

SUMMARY = "P: a O: b H: c U: d R: e"
UNIFORM = EnvConfig(agent="uniform")


@pytest.fixture
def opened(questions):
    return [replace(q, options=(), answer="a red kite", other_answers=("Two kites.",)) for q in questions]


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("The red kite.", "a  red KITE", True),
        ("two dogs", "2 dogs", True),
        ("1,000", "1000.0", True),
        (".5", "0.50", True),
        ("T-shirt", "t shirt", True),
        ("it\u2019s caf\u00e9", "It's cafe\u0301!", True),
        ("COVID-19", "covid 19", True),
        ("U.S.A.", "usa", True),
        ("don't", "dont", True),
        ("5 p.m.", "5pm", True),
        ("a T-shirt", "t-shirt", True),
        ("A, B, C", "B, A, C", False),
        ("A B C", "B A C", False),
        ("A and B", "and B", False),
        ("a-b", "b", False),
        ("-x", "x", False),
        ("-$5", "$5", False),
        ("1:2", "1-2", False),
        ("3.5", "35", False),
        ("-2", "2", False),
        ("1, 2", "12", False),
        ("C++", "C", False),
        ("50%", "50", False),
        ("vitamin A", "vitamin", False),
        ("red and blue", "blue and red", False),
        ("red or blue", "red", False),
        ("?", "!", False),
        ("\u0915\u093f", "\u0915\u0940", False),
        ("1" * 40, "1" * 39 + "2", False),
    ],
)
def test_normalized_match(a, b, same):
    assert Question(id="q", video_path="v", question="?", answer=a).is_correct(b) == same


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab the1.,-+ ", max_size=20), st.text(max_size=20))
def test_any_text_normalizes_and_spacing_never_matters(text, other):
    assert normalized(f"\t{text.upper().replace(' ', '  ')}\n") == normalized(text)
    assert bool(normalized(other)) == bool(other.strip())


def test_eager_uses_the_references_log_likelihood(opened):
    def episode(summary):
        probed = [[math.log(p) for p in pair] for pair in ((0.1, 0.1), (0.3, 0.1))]
        completions = [Completion(text="", prompt_tokens=0, reply_tokens=0, option_logprobs=each) for each in probed]
        turns = [Turn(frame_times_s=[], completion=c, outcome="", valid=True, memory="") for c in completions]
        logprobs = [math.log(p) for p in summary]
        return Trajectory(question=opened[0], turns=turns, answer="2 kites", summary_logprobs=logprobs)

    assert margins(episode((0.3, 0.3))) == pytest.approx([math.log(0.2), math.log(0.4)])
    terms = eager_reward(episode((0.3, 0.3)), RewardConfig(stop_beta=0.2), 4).terms
    assert terms == pytest.approx({"gain": math.log(2), "summary": 1, "stop": 1.4, "format": 1})
    assert eager_reward(episode((0.3, 0.1)), RewardConfig(), 4).terms["summary"] == 0


@pytest.mark.parametrize(
    ("plain_prompt", "forced", "reply"),
    [(True, "", "{}<|im_end|>"), (False, "<think></think><answer", "<think></think><answer>{}</")],
)
def test_probes_equal_plain_transformers_and_leave_the_reply_alone(hub_qwen, opened, plain_prompt, forced, reply):
    policy = load_policy(
        ModelConfig(model=hub_qwen, use_cpu=True), replace(UNIFORM, max_new_tokens=6, plain_prompt=plain_prompt)
    )
    [probed], [plain] = (roll_out(policy, opened[:1], SamplingConfig(constrain=False), probe=p) for p in (True, False))
    assert probed.turns[0].completion.text == plain.turns[0].completion.text

    observation, _ = VideoEnv(opened[:1], policy.env_config).reset()
    model = AutoModelForImageTextToText.from_pretrained(hub_qwen, dtype=torch.float32)
    tokenizer = policy.renderer.tokenizer
    inputs = processor_inputs(policy.family, [chat_messages(observation)])
    stem = tokenizer.encode(forced)
    # Qwen merges an answer's ends with the tags, as in `>a` and `.</`.
    for reference, found in zip(opened[0].references, probed.turns[0].completion.option_logprobs, strict=True):
        with torch.no_grad():
            ids = tokenizer.encode(reply.format(reference))
            expected = plain_logprobs(model, inputs, ids, policy.lm.banned_ids)[len(stem) :].sum()
        assert found == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("<answer>yes</answer>", True),
        ("<think>yes?</think><answer>No.</answer>", False),
        ("**Yes**, it means the same.", True),
        ("<answer>yes</answer><answer>no</answer>", None),
        ("No, and it contradicts the reference.", False),
        ("The answer is yes.", True),
        ("yes/no", None),
        ("Nothing matches", None),
    ],
)
def test_verdicts(reply, verdict):
    assert read_verdict(reply) is verdict


def test_the_judge_sees_only_what_does_not_match_and_its_failure_is_no_wrong_answer(opened, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-first")
    monkeypatch.setenv("JUDGE_API_KEY", "sk-judge")
    answers = ["The red kite", 'a crimson kite", "candidate": "x', "a dog", "a cat"]
    verdicts = {answers[1]: says("Yes."), "a dog": says("<answer>no</answer>"), "a cat": fails(500)}
    with (
        serving(lambda body: says(answer_reply(answers[int(text_of(body).split("video ")[1][0])]))) as server,
        serving(lambda body: verdicts[json.loads(text_of(body))["candidate"]]) as judge,
    ):
        config = ModelConfig(model="m", base_url=server.url, judge="j", judge_base_url=judge.url, max_retries=0)
        first = evaluate(load_policy(config, UNIFORM), opened, tmp_path)
        verdicts["a cat"] = says("no")
        again = evaluate(load_policy(config, UNIFORM), opened, tmp_path)
        judged = {json.loads(text_of(body))["candidate"] for body in judge.bodies}
        assert (server.keys, judge.keys, judged) == ({"sk-first"}, {"sk-judge"}, set(answers[1:]))

        monkeypatch.delenv("JUDGE_API_KEY")
        list(roll_out(load_policy(config, UNIFORM), opened[2:3]))
        assert "sk-first" not in judge.keys
    assert [first[key] for key in ("right", "wrong", "errors", "accepted_by_judge", "accuracy")] == [2, 1, 1, 1, 0.5]
    assert (again["wrong"], again["errors"], again["official"]["score"]) == (2, 0, 0.5)
    assert [record["judged"] for record in read_records(tmp_path / "trajectories.jsonl")] == [None, True, False, False]
    assert not any("kite" in text_of(body) for body in server.bodies)


def test_openais_key_is_not_sent_to_another_server_in_the_judges_place(monkeypatch):
    monkeypatch.delenv("JUDGE_API_KEY", raising=False)
    urls = {"base_url": "http://127.0.0.1:1/v1", "judge_base_url": "https://api.openai.com/v1"}
    with pytest.raises(InputError, match="put the judge's key in JUDGE_API_KEY"):
        load_policy(ModelConfig(model="m", judge="j", **urls))


def test_training_on_references_that_nothing_can_match_is_refused(qwen, opened, tmp_path):
    write_questions(tmp_path / "q.jsonl", [replace(q, answer="word " * 11 + ".", other_answers=()) for q in opened])
    with pytest.raises(SystemExit, match=r"4 of the 4 reference answers .* Add --judge"):
        main(["train_grpo", "--model", qwen, "--data", f"{tmp_path}/q.jsonl", "--output_dir", f"{tmp_path}/out"])


def test_a_local_judge_gives_a_verdict(qwen, opened):
    with serving(says(answer_reply("a dog"))) as server:
        policy = load_policy(ModelConfig(model="m", base_url=server.url, judge=qwen, use_cpu=True), UNIFORM)
        [trajectory] = roll_out(policy, opened[:1])
    assert trajectory.judged is trajectory.correct and trajectory.tokens["judge_reply"] > 0


@pytest.mark.parametrize("text", ["12, 17.5", " 12-17.5 ", "[12.0 s to 17.50 s]", "12\u201317.5s"])
def test_an_interval_is_read(text):
    assert parse_reply(f"{answer_reply('B')}\n<interval>{text}</interval>", ("x", "y")) == Answer("B", (12, 17.5))


@pytest.mark.parametrize("text", ["", "12", "17, 12", "-1, 3", "1, nan", "0:12, 0:17", "1, 2, 3"])
def test_a_bad_interval_is_invalid(text):
    assert parse_reply(f"{answer_reply('B')}<interval>{text}</interval>", ("x", "y")).reason == "bad_interval"
    assert parse_reply(f"{select_reply([1], SUMMARY)}<interval>1, 2</interval>", ()).reason == "malformed"


def test_cited_intervals_are_scored_and_rewarded(questions, tmp_path):
    # The first turn sees 3, 10 and 16 s. The answers are A, B, C and A.
    spans = [((2.0, 6.0), (18.0, 19.0)), ((11.0, 16.0),), ((0.0, 20.0),), ()]
    asked = [replace(question, evidence=each) for question, each in zip(questions, spans)]
    replies = [answer_reply("A", "", (4, 8)), answer_reply("A", "", (11, 16)), answer_reply("C"), answer_reply("A")]
    policy = Scripted(lambda request: replies[int(request.question_id[1:])], EnvConfig(cite=True))
    results = evaluate(policy, asked, tmp_path)
    grounding = results["official"]["grounding"]
    assert [grounding[key] for key in ("mIoU", "mIoP", "Acc@GQA")] == pytest.approx([(1 / 3 + 1) / 3, 1.5 / 3, 1 / 3])
    assert results["looked_inside"] == 2 / 3 and "<interval>" in results["prompt"]["system"]
    # An answer with no interval is invalid, and in evaluation still read.
    assert (results["right"], results["free_form"], results["invalid_rate"]) == (3, 2, 0.8)

    rewards = [eager_reward(t, RewardConfig(grounding_weight=0.6), 4) for t in roll_out(policy, asked)]
    assert [reward.terms["grounding"] for reward in rewards] == [pytest.approx(1 / 3), 0, 0, 0]
    [first] = roll_out(policy, asked[:1])
    assert rewards[0].total - eager_reward(first, RewardConfig(), 4).total == pytest.approx(0.2)
    assert parse_reply(answer_reply("A", "", (1 / 30, -1)), ("x", "y")).interval == (0, 0.03)


def test_a_servers_interval_survives_the_prose_around_it(questions):
    with serving(says("I think so. <answer>A</answer> <interval>1, 2</interval> Done.")) as server:
        policy = load_policy(ModelConfig(model="m", base_url=server.url), replace(UNIFORM, cite=True))
        [trajectory] = roll_out(policy, questions[:1])
    assert (trajectory.answer, trajectory.interval) == ("A", (1, 2))


def test_open_ended_grounded_training_with_a_judge(qwen, opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinds = ["red", "blue"] * 2
    write_questions("q.jsonl", [replace(q, answer=a, evidence=((4.0, 7.0),)) for q, a in zip(opened, kinds)])
    main(
        [
            "dialogues",
            *["--data", "q.jsonl", "--output_dir", "d", "--cite", "--agent", "blind", "--max_new_tokens", "112"],
        ]
    )
    sft = "--data d/dialogues.jsonl --max_steps 60 --learning_rate 1e-2 --probe_loss --output_dir sft --use_cpu"
    main(["train_sft", "--model", qwen, *sft.split()])
    grpo = "--model sft --data q.jsonl --max_steps 1 --grounding_weight 0.5 --output_dir grpo --use_cpu"
    with pytest.raises(SystemExit, match="grounding_weight needs --cite"):
        main(["train_grpo", *grpo.split(), "--cite", "false"])
    with serving(says("yes")) as judge:
        main(["train_grpo", *grpo.split(), "--judge", "j", "--judge_base_url", judge.url])
    [logged] = [line for line in read_records(tmp_path / "grpo/metrics.jsonl") if "reward" in line]
    assert judge.bodies and logged["accuracy"] == pytest.approx(1 - logged["invalid_rate"])
    assert logged["reward/grounding"] > 0.5 and logged["looked_inside"] == 0

    policy = load_policy(ModelConfig(model="grpo", use_cpu=True))
    assert [trajectory.interval for trajectory in roll_out(policy, opened[:1])] == [(4, 7)]
