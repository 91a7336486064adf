"""What the policy is told, and which replies it may give."""

import random
from dataclasses import replace

import llguidance
import pytest
from foveate.env import Answer, Call, EnvConfig, Frame, InputError, Invalid, VideoEnv
from foveate.env.protocol import select_reply
from foveate.env.template import read_template

SUMMARY = "P: three frames O: a dog H: A U: the end R: look later"


def started(question, **config):
    env = VideoEnv([question], EnvConfig(**config))
    return env, env.reset()[0]


def shown(observation):
    return "".join("[frame]" if isinstance(part, Frame) else part for part in observation.parts)


def test_the_question_comes_after_the_frames_and_the_memory_before_them(questions):
    env, _ = started(questions[0], frames_per_turn=1)
    assert shown(env.step(select_reply([4], SUMMARY))[0]) == (
        f"Your summary: {SUMMARY}\nFrame 4 (4.0 s):[frame]\n"
        "Question: What is in video 0?\nChoices:\nA. red\nB. green\nC. blue\n"
        "The video lasts 20.0 s, from frame 0 to 19.\n"
        "Seen: 4, 10. You may select up to 1.\nTurns left after this one: 2."
    )


@pytest.mark.parametrize(("agent", "frames"), [("uniform", "Frame 10 (10.0 s):[frame]\n"), ("blind", "")])
def test_baselines_get_the_plain_prompt_and_answer_with_a_letter(questions, agent, frames):
    env, observation = started(questions[0], agent=agent, frames_per_turn=len(frames) and 1)
    question = "Question: What is in video 0?\nChoices:\nA. red\nB. green\nC. blue\nAnswer with the letter."
    assert (observation.instructions, shown(observation)) == ("", frames + question)
    _, reward, terminated, _, info = env.step("A")
    assert (reward, terminated, info["action"]) == (1, True, Answer("A"))


def test_a_probe_asks_plainly_about_the_turns_own_frames(questions):
    _, observation = started(questions[0])
    probe, tagged = observation.probed_forms
    assert tagged is observation
    assert probe.plain and probe.frames == observation.frames and shown(probe).endswith("Answer with the letter.")


def test_the_prompts_of_the_first_release_are_unchanged(questions):
    env, _ = started(replace(questions[0], hint="A hint."), frames_per_turn=1, prompts="v0.1", plain_prompt=False)
    observation = env.step(select_reply([4], SUMMARY))[0]
    assert observation.probed_forms == (observation,)
    assert observation.instructions == (
        "You answer a question about a video.\nYou see a few frames in each turn. Answer as soon as you are sure. To "
        "look further, reply:\n<think>your reasoning</think><summarize>P: frames seen so far O: what they show H: your "
        "hypothesis U: what is uncertain R: why you want the next frames</summarize><select>indices of new frames, "
        "separated by commas</select>\nYou will remember nothing but your last summary, so put into it all that "
        "matters.\nTo answer, reply:\n<think>your reasoning</think><answer>the letter of one option</answer>"
    )
    assert shown(observation) == (
        "Question: What is in video 0?\nA hint.\nA. red\nB. green\nC. blue\n"
        f"The video lasts 20.0 s, from frame 0 to 19.\nYour summary: {SUMMARY}\nFrame 4 (4.0 s):[frame]\n"
        "Seen: 4, 10. You may select up to 1.\nTurns left after this one: 2."
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_file_replaces_the_entries_that_it_has(questions, tmp_path, encoding):
    text = 'question: "問題: $question $$5 {0.__class__}\\n$choices"\r\nmust_answer: 答えて\r\n'
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    question = replace(questions[0], question="Is $frames ${choices} {x}?")
    _, observation = started(question, prompts=str(tmp_path / "mine.yaml"), max_turns=1)
    assert "問題: Is $frames ${choices} {x}? $5 {0.__class__}\nChoices:" in observation.text
    assert observation.text.endswith("答えて") and len(observation.frames) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("questoin: x", "no prompt 'questoin'; did you mean question"),
        ("must_answer: $answer", r"must_answer uses \$answer, but may use no names"),
        ("must_answer: for 5 $", r"write \$\$"),
        ("turn: $question", r"turn must use \$frames"),
        ("must_answer: [now]", "must be text"),
    ],
)
def test_a_mistake_in_a_template_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        read_template(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize(
    ("memory", "summary"),
    [
        ("summary", "P: O: H: U: R:"),
        ("summary", "P: 3 O: ... H: A U: all R: look"),
        ("summary", "P: 3, 10 O: what they show H: A U: all R: look"),
        ("notes", "your summary"),
        ("notes", "..."),
    ],
)
def test_an_empty_or_copied_summary_is_not_valid(questions, memory, summary):
    actions = [
        started(questions[0], memory=memory, strict_summary=strict)[0].step(select_reply([1], summary))[4]["action"]
        for strict in (True, False)
    ]
    assert actions[0].reason == "no_summary" and isinstance(actions[1], Call)


class Pieces:
    """A vocabulary that tempts a random walk into empty and copied fields."""

    WORDS = (
        "what they show",
        "your summary",
        " O:",
        " H:",
        "H:",
        " U:",
        " R:",
        "</think>",
        "<summarize>",
        "</",
        " ",
        "é",
    )
    tokens = (*(bytes([byte]) for byte in range(128)), *(word.encode() for word in WORDS), b"\xff<end>")
    eos_token_id = len(tokens) - 1
    bos_token_id = None

    def __call__(self, text):
        data = text if isinstance(text, bytes) else text.encode()
        return [self.tokens.index(letter.encode()) for letter in data.decode()]


@pytest.mark.parametrize("memory", ["summary", "notes"])
@pytest.mark.parametrize("max_new_tokens", [130, 200])
def test_every_reply_that_the_grammar_allows_is_valid(questions, memory, max_new_tokens):
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Pieces()))
    env, observation = started(questions[0], memory=memory, max_new_tokens=max_new_tokens)
    rng, calls = random.Random(0), 0
    for _ in range(150):
        matcher, reply = llguidance.LLMatcher(tokenizer, observation.grammar), b""
        while not matcher.is_stopped():
            allowed = [token for token, bias in enumerate(matcher.compute_logit_bias()) if bias]
            [token] = rng.choices(allowed, [1 if token < 128 else 40 for token in allowed])
            assert matcher.consume_token(token)
            reply += b"" if token == Pieces.eos_token_id else Pieces.tokens[token]
        env.reset()
        action = env.step(reply.decode())[4]["action"]
        assert not isinstance(action, Invalid), reply
        calls += isinstance(action, Call)
    assert calls > 30
