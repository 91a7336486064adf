"""A server that takes a grammar is held to ours, and the results say so."""

import random
import re
from dataclasses import replace

import llguidance
import pytest
from foveate.env import EnvConfig, VideoEnv
from foveate.env.protocol import answer_reply, call_reply, parse_reply, select_reply
from foveate.evaluation import evaluate
from foveate.policy import ModelConfig, SamplingConfig, load_policy, roll_out
from foveate.policy.api.gbnf import to_gbnf
from foveate.sft.teacher import format_teacher
from servers import fails, says, serving

SUMMARY = "P: a O: b H: c U: d R: e"
BYTES = llguidance.LLTokenizer("byte")
AGENTS = [
    EnvConfig(),
    EnvConfig(memory="notes", tools=("select", "crop"), cite=True),
    EnvConfig(agent="lenswalk", max_turns=4),
]


def allows(gbnf, reply):
    """By llguidance's own reader of GBNF."""
    matcher = llguidance.LLMatcher(BYTES, llguidance.grammar_from("gbnf", gbnf), log_level=0)
    assert not matcher.is_error()
    return matcher.consume_tokens(list(reply.encode())) and matcher.is_accepting()


@pytest.mark.parametrize("config", AGENTS)
def test_gbnf_allows_valid_replies_and_nothing_around_them(questions, config):
    env, rng = VideoEnv(questions, config), random.Random(0)
    for seed in range(4):
        observation, _ = env.reset(seed=seed)
        done = False
        while not done:
            gbnf, reply = to_gbnf(observation.grammar), format_teacher(env, observation, rng)
            assert allows(gbnf, reply), reply
            assert not any(allows(gbnf, bad) for bad in (f"So: {reply}", f"{reply}!", reply[:-1], answer_reply("Z")))
            observation, _, done, _, _ = env.step(reply)


def test_gbnf_keeps_the_limits_on_frames_and_on_text(questions):
    env = VideoEnv(questions[:1], EnvConfig(max_new_tokens=196))
    gbnf = to_gbnf(env.reset()[0].grammar)
    seen = env.state.seen_indices[0]
    selections = {(0, 1, 2): True, (0, 1, 2, 4): False, (seen,): False, (len(env.state.timeline),): False}
    assert {each: allows(gbnf, select_reply(list(each), SUMMARY)) for each in selections} == selections
    assert [allows(gbnf, answer_reply("A", "x" * length)) for length in (200, 201)] == [True, False]


def test_a_plugins_lark_is_loosened_or_left_alone():
    gbnf = to_gbnf('start: "<t>" %json {"type": "object", "title": ") \\" }"} "</t>"')
    assert allows(gbnf, '<t>{"at": [1.5, -2], "what": "a dog"}</t>') and not allows(gbnf, "<t>{at}</t>")
    assert to_gbnf(r"start: /\p{L}+/") is None and to_gbnf("start: WORD\nWORD: /a+/") is None


def obeying(key, reply):
    """A server that knows this one key for a grammar, and ignores the others."""

    def answer(body):
        grammar = body.get(key, "")
        only_reply = re.fullmatch(r'root ::= "(.*)"', grammar["grammar"] if isinstance(grammar, dict) else grammar)
        return says(only_reply[1] if only_reply else reply)

    return answer


def policy_at(server, env, **config):
    return load_policy(ModelConfig(model="m", base_url=server.url, max_retries=1, **config), env)


@pytest.mark.parametrize(
    ("software", "key", "held"),
    [
        ("vllm", "structured_outputs", True),
        ("vllm", "guided_grammar", True),
        ("sglang", "ebnf", True),
        ("llamacpp", "grammar", True),
        ("vllm", "a_later_key", False),
        ("openai", "grammar", False),
    ],
)
def test_a_server_is_held_under_the_key_that_binds_it(questions, tmp_path, software, key, held):
    with serving(obeying(key, "A"), software=software, listing_faults=[fails(503, "Loading model")]) as server:
        results = evaluate(policy_at(server, EnvConfig(agent="blind")), questions, tmp_path)
    assert results["server"]["held_to_grammar"] == held
    asked = [body for body in server.bodies if "seed" in body]
    assert len(asked) == len(questions) and all(("[ABC]" in str(body.get(key))) == held for body in asked)
    assert len(server.bodies) - len(asked) <= (0 if software == "openai" else 2)


@pytest.mark.parametrize(("constrain", "effort"), [(False, None), (True, "high")])
def test_a_user_may_leave_a_server_free(questions, constrain, effort):
    with serving(obeying("grammar", "A"), software="llamacpp") as server:
        policy = policy_at(server, EnvConfig(agent="blind"), reasoning_effort=effort)
        [trajectory] = roll_out(policy, questions[:1], SamplingConfig(constrain=constrain))
    assert trajectory.turns[0].completion.held_to_grammar is False and "grammar" not in server.bodies[0]


def test_xgrammar_gets_costly_bounds_only_after_a_reply_runs_on(questions):
    trial = obeying("ebnf", "")
    with serving(trial, says("<think>on and on and", "length"), says(answer_reply("A")), software="sglang") as server:
        [trajectory] = roll_out(policy_at(server, EnvConfig()), questions[:1])
    endless = answer_reply("A", "on and " * 100)
    assert trajectory.correct and [allows(body["ebnf"], endless) for body in server.bodies[1:]] == [True, False]


def test_a_grammar_that_is_refused_costs_no_answer(questions):
    trial = obeying("ebnf", "A")
    with serving(lambda body: fails(400) if "[ABC]" in body.get("ebnf", "") else trial(body), software="sglang") as s:
        [trajectory] = roll_out(policy_at(s, EnvConfig(agent="blind")), questions[:1])
    assert trajectory.correct and trajectory.turns[0].completion.held_to_grammar is False


def test_calls_come_by_the_grammar_and_not_natively(questions):
    call = call_reply("focus", {"start_s": 0, "end_s": 2, "query": "Who?"})
    with serving(obeying("grammar", call), software="llamacpp") as server:
        env = replace(AGENTS[2], observer="m", max_turns=2)
        [trajectory] = roll_out(policy_at(server, env, observer_base_url=server.url), questions[:1])
    first = server.bodies[1]
    assert "tools" not in first and allows(first["grammar"], call)
    assert trajectory.turns[0].outcome == parse_reply(call, ()).tool == "focus"
