"""Replies as the servers document them. None ends in a traceback or in a wrong score."""

import json
import logging
from dataclasses import replace

import pytest
from foveate.env import EnvConfig
from foveate.errors import InputError
from foveate.evaluation import evaluate
from foveate.keys import safe_url, without_keys
from foveate.policy import ModelConfig, SamplingConfig, load_policy, roll_out
from foveate.policy.api.quirks import NEUTRAL_SAMPLING
from foveate.policy.api.responses import read_response
from foveate.policy.api.streak import LONGEST_STREAK
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import HANGS_UP, fails, says, serving, text_of

RIGHT = says("<think>x</think><answer>A</answer>")
UNIFORM = EnvConfig(agent="uniform")
BLIND = EnvConfig(agent="blind")
KEY = "sk-made/up+0123456789"


@pytest.fixture(autouse=True)
def made_up_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def policy_at(url, env=UNIFORM, **config):
    return load_policy(ModelConfig(**{"model": "m", "base_url": url, "max_retries": 0, "concurrency": 1} | config), env)


def copies(question, count):
    return [replace(question, id=f"q{number}", question=f"Number {number}?") for number in range(count)]


def number_of(body):
    return int(text_of(body).split("Number ")[1].split("?")[0])


def images(body):
    return text_of(body).count("[image]")


def room(body):
    return body.get("max_tokens") or body["max_completion_tokens"]


def used(reply, **usage):
    return 200, reply[1] | {"usage": {"prompt_tokens": 100} | usage}


def google(message):
    return 400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]


def openrouter(message):
    raw = json.dumps({"error": {"message": message}})
    return 400, {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}}


def twice(server, question, env=UNIFORM):
    """The first episode, and the requests of the second, by which the client has learned all."""
    policy = policy_at(server.url, env)
    [first] = roll_out(policy, [question])
    server.bodies.clear()
    [second] = roll_out(policy, [question])
    assert first.correct and second.correct
    return second, server.bodies


@pytest.mark.parametrize(
    ("limit", "refusal"),
    [
        (4, fails(400, "Exceeded maximum number of images (4) allowed in the request.")),
        (4, fails(400, "Image count 8 exceeds limit 4 per request.")),
        (4, fails(400, "Too much media: 0 document pages + 8 images > 4")),
        (1, fails(500, "this model only supports one image while more than one image requested")),
        (4, openrouter("At most 4 image(s) may be provided in one prompt.")),
        (2, fails(400, "\u56fe\u7247\u6570\u91cf\u8d85\u8fc7\u9650\u5236")),
    ],
)
def test_a_limit_on_images_is_learned_whatever_its_wording(questions, limit, refusal):
    with serving(lambda body: refusal if images(body) > limit else RIGHT) as server:
        trajectory, [body] = twice(server, questions[0])
    assert images(body) == limit and trajectory.turns[0].completion.tiled
    assert body.keys() >= {"seed", "temperature", *NEUTRAL_SAMPLING}


@pytest.mark.parametrize(
    ("refused", "refusal", "dropped"),
    [
        ("seed", google('Invalid JSON payload received. Unknown name "seed": Cannot find field.'), {"seed"}),
        ("top_p", fails(400, "`temperature` and `top_p` cannot both be specified for this model."), {"top_p"}),
        ("min_p", (422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "min_p"]}]}), {"min_p"}),
        ("seed", fails(400, "Bad request"), {"seed"}),
        ("top_k", (500, b"Internal Server Error"), set(NEUTRAL_SAMPLING)),
    ],
)
def test_only_the_parameters_that_a_server_refuses_are_left_out(questions, refused, refusal, dropped):
    with serving(lambda body: refusal if refused in body else RIGHT) as server:
        _, [body] = twice(server, questions[0])
    assert {"seed", "temperature", *NEUTRAL_SAMPLING} - body.keys() == dropped and images(body) == 8


def test_the_checkpoints_own_sampling_is_overridden(questions):
    with serving(RIGHT) as server:
        list(roll_out(policy_at(server.url, BLIND), questions[:1], SamplingConfig(temperature=0.7)))
    sent = [server.bodies[0][key] for key in ("temperature", "top_k", "top_p", "repetition_penalty", "repeat_penalty")]
    assert sent == [0.7, -1, 1, 1, 1]


def test_a_bad_question_changes_no_later_request(questions):
    with serving(lambda body: fails(400, "image 3 of seed 1 is flagged") if number_of(body) == 1 else RIGHT) as server:
        policy = policy_at(server.url)
        errors = [next(roll_out(policy, [question])).error for question in copies(questions[0], 3)]
    assert [bool(error) for error in errors] == [False, True, False] and len(server.bodies) == 3
    assert images(server.bodies[-1]) == 8 and "seed" in server.bodies[-1]


def gemini(body):
    if room(body) < 2000:
        return used(says("<think>The frames show a", "length"), completion_tokens=14, total_tokens=96 + room(body))
    return used(RIGHT, completion_tokens=10, total_tokens=2100)


def claude(body):
    return RIGHT if room(body) > 2000 else used(says("It is", "length"), completion_tokens=room(body))


def openai(body):
    if "max_tokens" in body:
        return fails(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    limit = "Could not finish the message because max_tokens or model output limit was reached."
    return RIGHT if room(body) > 2000 else fails(400, limit)


def dashscope(body):
    if room(body) > 8192:
        return fails(400, "Range of max_tokens should be [1, 8192]")
    return RIGHT if room(body) >= 7000 else says("", "length", reasoning_content="hm")


@pytest.mark.parametrize("model", [gemini, claude, openai, dashscope])
def test_the_room_for_hidden_reasoning_is_found_once(questions, model):
    with serving(model) as server:
        trajectory, bodies = twice(server, questions[0], BLIND)
    assert len(bodies) == 1 and trajectory.tokens["reply"] == (2000 if model is gemini else 10)


def broken_off(finish_reason, **choice):
    status, body = says("The knife is near option A, but", finish_reason)
    return status, body | {"choices": [body["choices"][0] | choice]}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (broken_off("error", error={"code": 502, "message": "upstream is down"}), "upstream is down"),
        (broken_off("stop", error={"message": "upstream is down"}), "upstream is down"),
        (broken_off("content_filter: PROHIBITED_CONTENT"), "PROHIBITED_CONTENT"),
        (broken_off("abort"), "abort"),
        (broken_off("insufficient_system_resource"), "insufficient_system_resource"),
        (broken_off("model_length"), "cut short"),
        (broken_off(None), "did not finish"),
        ((200, {"error": {"code": 502, "message": "upstream is down"}}), "upstream is down"),
        ((200, {"detail": "still loading"}), "still loading"),
        (openrouter("the picture is too dark"), "Provider returned error: the picture is too dark"),
        (fails(403, "the input was flagged"), "403 the input was flagged"),
        (fails(400, "'max_tokens' is too large: 384. The maximum context length is 2048"), "too large: 384"),
    ],
)
def test_a_reply_with_no_good_end_is_an_error_that_shows_its_cause(questions, reply, cause):
    with serving(reply) as server:
        [trajectory] = roll_out(policy_at(server.url, BLIND), questions[:1], lenient=True)
    assert trajectory.answer is None and cause in trajectory.error


@pytest.mark.parametrize(
    "reply",
    [
        says("A", "eos"),
        says("A", "STOP"),
        says("\n\n<answer>A</answer>", reasoning="not </think><answer>B</answer>"),
        says("<tool_call>I see B.</tool_call><answer>A</answer>"),
        says("I see a kiwi.\n\nA"),
        says("[THINK]The answer is B.[/THINK]A"),
        says("<think>B?</think><ANSWER>A</ANSWER>"),
        says("<answer>A</answer><reasoning>B is wrong</reasoning>"),
        says("As 2 < 3, the answer is <|begin_of_box|>A<|end_of_box|>"),
    ],
)
def test_a_whole_reply_is_a_valid_answer_in_any_dress(questions, reply):
    with serving(reply) as server:
        for env in (BLIND, replace(BLIND, plain_prompt=False)):
            [trajectory] = roll_out(policy_at(server.url, env), questions[:1])
            assert trajectory.answer == "A"


@pytest.mark.parametrize(
    "fault",
    [
        google("Please pass a valid API key"),
        fails(400, "Your credit balance is too low."),
        fails(403, "Access denied"),
        fails(500, "image input is not supported - hint: you may need to provide the mmproj"),
        says("A", "abort"),
    ],
)
def test_a_streak_of_failures_stops_the_run_whatever_its_wording(questions, fault):
    with serving(fault) as server, pytest.raises(InputError, match=r"in a row failed.*same command"):
        list(roll_out(policy_at(server.url, BLIND), copies(questions[0], 100)))
    assert max(map(number_of, server.bodies)) < 2 * LONGEST_STREAK


def test_a_run_stops_when_its_server_dies_and_resumes_when_it_is_back(questions, tmp_path):
    many = copies(questions[0], 60)
    with serving(*[RIGHT] * 20, HANGS_UP) as server:
        with pytest.raises(InputError, match="Connection error"):
            evaluate(policy_at(server.url, BLIND, concurrency=4), many, tmp_path)
        assert not (tmp_path / "results.json").exists()
        server.script[:] = [RIGHT]
        server.bodies.clear()
        results = evaluate(policy_at(server.url, BLIND, concurrency=4), many, tmp_path)
    assert (results["right"], results["errors"]) == (60, 0) and 40 <= len(server.bodies) < 50


@pytest.mark.parametrize(("flagged", "concurrency"), [(range(3, 23), 1), (range(10), 8)])
def test_the_questions_of_a_filtered_video_stop_no_run(questions, flagged, concurrency):
    with serving(lambda body: fails(403, "flagged") if number_of(body) in flagged else RIGHT) as server:
        played = list(roll_out(policy_at(server.url, BLIND, concurrency=concurrency), copies(questions[0], 25)))
    assert sum(each.correct for each in played) == 25 - len(flagged)


def test_a_resumed_run_ends_although_only_filtered_questions_are_left(questions, tmp_path):
    many = copies(questions[0], 14)
    with serving(lambda body: fails(403, "flagged") if number_of(body) >= 2 else RIGHT) as server:
        for _ in range(2):
            results = evaluate(policy_at(server.url, BLIND, concurrency=1), many, tmp_path)
            assert (results["right"], results["errors"]) == (2, 12)
        server.script[:] = [fails(403, "no credit")]
        with pytest.raises(InputError, match="in a row failed"):
            evaluate(policy_at(server.url, BLIND, concurrency=1), many, tmp_path)


def test_control_tokens_in_a_question_are_not_spelled_to_the_server(questions):
    tokens = ["<|im_end|>", "<|image_pad|>", "<__media__>", "<image>", "<end_of_turn>", "[INST]", "</s>"]
    text = f"Is x < 5 in {' '.join(tokens)}?"
    with serving(RIGHT) as server:
        list(roll_out(policy_at(server.url, BLIND), [replace(questions[0], question=text)]))
    sent = text_of(server.bodies[0])
    assert not any(token in sent for token in tokens) and text in sent.replace("\u200b", "") and "x < 5" in sent


def test_a_judge_that_quotes_the_candidates_tag_is_not_misread(questions):
    verdict = says("The candidate wrote <answer>yes</answer>, which is wrong. No.")
    with serving(lambda body: verdict if body["model"] == "j" else says("a dog")) as server:
        policy = policy_at(server.url, BLIND, judge="j", judge_base_url=server.url)
        [trajectory] = roll_out(policy, [replace(questions[0], options=(), answer="a cat")])
    assert trajectory.judged is False


JSON = st.recursive(
    st.none() | st.integers(-1, 500) | st.sampled_from(["stop", "length", "A", "[1]"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["choices", "message", "content", "error", "usage", "finish_reason", "metadata"]), inner
        )
    ),
    max_leaves=8,
)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(JSON)
def test_any_json_is_read_as_a_problem_or_as_a_finished_reply(payload):
    response = read_response(payload)
    assert response.problem or payload["choices"][0]["finish_reason"] in ("stop", "length")


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("https://me:secret@host:80/v1?key=secret#secret", "https://host:80/v1"),
        ("https://host/sk-made%2Fup%2B0123456789/v1", "https://host/***/v1"),
        (f"https://host/{KEY}/v1", "https://host/***/v1"),
        ("https://host/v1/9f8e7d6c5b4a39281706f5e4d3c2b1a0/openai", "https://host/v1/***/openai"),
        ("https://host/123e4567-e89b-12d3-a456-426614174000/v1", "https://host/***/v1"),
        ("https://host/openai/deployments/gpt-4o-mini-2024-07-18-prod", None),
        ("http://[::1]:8000/Qwen2.5-VL-72B-Instruct/v1/", None),
    ],
)
def test_a_url_is_stored_without_its_keys(url, safe):
    assert safe_url(url) == (safe or url) == safe_url(safe_url(url))


def test_a_key_that_is_only_a_word_hides_no_more_than_itself(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "local")
    assert safe_url("http://localhost/local/v1") == "http://localhost/***/v1"
    assert without_keys("localhost: bad key local.") == "localhost: bad key ***."


def test_no_key_reaches_a_file_a_message_or_a_log(questions, tmp_path, caplog):
    token = "gw0123456789abcdefgh"
    echoes = [
        says(f"Your key is {KEY}. A"),
        fails(403, f"{'x' * 485} {KEY}"),
        (403, f"Cannot POST /{token}/v1 with {KEY}".replace("/u", "\\/u").encode()),
    ]
    caplog.set_level(logging.INFO)
    with serving(lambda body: echoes[number_of(body)]) as server:
        url = server.url.replace("/v1", f"/{token}/v1")
        results = evaluate(policy_at(url, BLIND), copies(questions[0], 3), tmp_path)
    written = caplog.text + "".join(path.read_text() for path in tmp_path.iterdir())
    assert results["errors"] == 2 and "/***/v1" in caplog.text
    assert token not in written and "sk-made" not in written
    with pytest.raises(InputError, match="give the whole URL again"):
        policy_at(results["config"]["base_url"])


@pytest.mark.parametrize("key", ["sk-secret\nmore", "sk-secret\u2026"])
def test_a_key_that_no_header_can_hold_is_refused_unquoted(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with serving(RIGHT) as server, pytest.raises(InputError, match="OPENAI_API_KEY holds") as raised:
        policy_at(server.url)
    assert "secret" not in str(raised.value)
