"""Added tokens: a model writes the tags that it has as tokens, and text never becomes markup."""

from dataclasses import replace

import pytest
from adapters import copied
from foveate.engine.models.families import Qwen3VL, Qwen25VL
from foveate.engine.models.random_model import piece_processor
from foveate.engine.renderer import Renderer
from foveate.env.protocol import answer_reply, select_reply
from foveate.errors import InputError
from foveate.policy import SamplingConfig, roll_out
from hypothesis import given, settings
from hypothesis import strategies as st
from parity import cpu_policy, first_observation
from tiny_models import small_processor
from transformers import AddedToken, AutoTokenizer

TAGS = [f"<{slash}{name}>" for name in ("think", "answer", "summarize", "select") for slash in ("", "/")]


def spelling_processor():
    """Its vocabulary has no whole tags, as a real one has none."""
    return piece_processor(r" ?[A-Za-z]+| ?\d+", ["think answer summarize select"])


def with_tokens(model, folder, tokens, special):
    tokenizer = AutoTokenizer.from_pretrained(copied(model, folder))
    tokenizer.add_tokens(tokens, special_tokens=special)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("in_vocabulary", [False, True])
def test_tags_that_are_tokens_are_sampled_taught_and_probed_as_tokens(
    qwen, questions, tmp_path, special, in_vocabulary
):
    processor = small_processor() if in_vocabulary else spelling_processor()
    processor.tokenizer.add_tokens(TAGS, special_tokens=special)
    processor.save_pretrained(copied(qwen, tmp_path / "model"))
    policy = cpu_policy(str(tmp_path / "model"), max_new_tokens=120, max_turns=2)
    tags = dict(zip(processor.tokenizer.convert_tokens_to_ids(TAGS), TAGS))
    assert tags.keys().isdisjoint(policy.lm.banned_ids)

    played = roll_out(policy, questions[:1], SamplingConfig(temperature=20), episodes=6, probe=True)
    turns = [turn for trajectory in played for turn in trajectory.turns]
    assert {turn.outcome for turn in turns} == {"select", "answer"}
    for turn in turns:
        sampled = [tags[token] for token in turn.completion.example.reply if token in tags]
        taught = [tags[token] for token in policy.renderer.reply(turn.completion.text) if token in tags]
        assert sampled == taught == (TAGS[:4] if turn.outcome == "answer" else TAGS[:2] + TAGS[4:])
    probes = policy.renderer.probes(first_observation(policy, questions[0]), "AB")
    assert [(tags[probe.prompt.ids[-1]], policy.renderer.decode(probe.reply)) for probe in probes] == [
        ("<answer>", "A"),
        ("<answer>", "B"),
    ]


@pytest.mark.parametrize(
    ("family", "think_token", "special", "is_written"),
    [
        (Qwen3VL, False, False, False),
        (Qwen3VL, True, False, True),
        (Qwen3VL, False, True, True),
        (Qwen25VL, False, False, True),
    ],
)
def test_only_an_inherited_think_token_is_spelled_out(family, think_token, special, is_written):
    processor = spelling_processor()
    processor.tokenizer.add_tokens(TAGS[:2], special_tokens=special)
    reply = Renderer(family(processor, 10000), think_token).reply(answer_reply("A"))
    assert (processor.tokenizer.convert_tokens_to_ids("<think>") in reply) == is_written


@pytest.mark.parametrize("make_processor", [small_processor, spelling_processor])
def test_text_never_becomes_markup(make_processor, qwen, questions):
    processor = make_processor()
    processor.tokenizer.add_tokens([*TAGS[:4], "<|end|>"], special_tokens=True)
    processor.tokenizer.add_tokens([*TAGS[4:], "<tool_call>", AddedToken("[FRAME]", normalized=False)])
    added = processor.tokenizer.get_added_vocab()
    renderer = Renderer(Qwen25VL(processor, 10000))
    observation = first_observation(cpu_policy(qwen), questions[0])

    def markup(ids):
        return [token for token in ids if token in added.values()]

    def prompt(text):
        return renderer.prompt(replace(observation, parts=(text, observation.frames[0], text))).ids.tolist()

    @settings(derandomize=True, deadline=None, database=None, max_examples=60)
    @given(st.lists(st.sampled_from([*added, "<", "|>", " ", "\n", "é", "\ue000"])).map("".join))
    def holds(text):
        assert markup(prompt(text)) == markup(prompt(""))
        assert renderer.vocabulary.decode(renderer.vocabulary.encode_text(text)) == text
        inside = text.replace("</think>", "").replace("</summarize>", "")
        reply = select_reply([1], inside, inside)
        assert markup(renderer.reply(reply)) == markup(renderer.reply(select_reply([1], "", "")))
        assert renderer.decode(renderer.reply(reply)) == reply

    holds()


def test_an_added_word_is_tokenized_as_the_model_knows_it():
    processor = spelling_processor()
    processor.tokenizer.add_tokens(["<|end|>", "laparoscope"])
    text = "Is the laparoscope in?"
    found = Renderer(Qwen25VL(processor, 10000)).vocabulary.encode_text(text)
    assert found == processor.tokenizer.encode(text)
    assert processor.tokenizer.convert_tokens_to_ids("laparoscope") in found


def test_tokens_beyond_the_head_are_harmless_unless_they_are_needed(qwen3, questions, tmp_path):
    policy = cpu_policy(with_tokens(qwen3, tmp_path / "video", ["<|clip|>"], True), max_new_tokens=100, max_turns=1)
    assert len(policy.renderer.tokenizer) == policy.lm.head.out_features + 1
    [trajectory] = roll_out(policy, questions[:1])
    assert trajectory.turns[0].valid
    with pytest.raises(InputError, match=r"laparoscope is token \d+, and the model has only"):
        cpu_policy(with_tokens(qwen3, tmp_path / "word", ["laparoscope"], False))
