"""A model as its own teacher."""

import random
from dataclasses import replace

import pytest
from foveate.env import EnvConfig
from foveate.policy import ModelConfig, SamplingConfig, load_policy
from foveate.policy.episode import play
from foveate.scripts.cli import main
from foveate.sft.dialogues import read_dialogues, replay
from foveate.sft.guide import Guide
from scripted_policy import Scripted


def knowing(request):
    text, frames = request.observation.text, request.observation.frames
    replies = {"Describe": f"A scene at {frames[0].time_s:g}." if frames else "", "Earlier": "Two scenes."}
    replies |= {"have to know": "the colour", "look for": "a wall", "Which second": "10 s", "the letter": "B"}
    return next(reply for cue, reply in replies.items() if cue in text)


def guided(policy, question, looks):
    episode = play(policy, question, 0, SamplingConfig(temperature=1), author=Guide(looks, random.Random(0)))
    [trajectory] = policy.run([episode])
    return trajectory


def test_every_word_of_a_reply_is_the_models_own(questions):
    trajectory = guided(Scripted(knowing, EnvConfig(frames_per_turn=1)), questions[0], looks=2)
    rest = "H: B U: the colour R: a wall</summarize>"
    assert [turn.completion.text for turn in trajectory.turns] == [
        f"<think>A scene at 10.</think><summarize>P: 10 O: A scene at 10. {rest}<select>9</select>",
        f"<think>A scene at 9.</think><summarize>P: 9, 10 O: Two scenes. {rest}<select>11</select>",
        "<think>A scene at 11.</think><answer>B</answer>",
    ]


def test_the_guide_reads_neither_the_label_nor_the_evidence(questions):
    def prompts(**hidden):
        seen = []
        policy = Scripted(lambda request: seen.append(request.observation) or knowing(request), EnvConfig(cite=True))
        trajectory = guided(policy, replace(questions[0], **hidden), looks=1)
        return seen, [turn.completion.text for turn in trajectory.turns]

    assert prompts(answer="A", evidence=((1.0, 2.0),)) == prompts(answer="C", evidence=())


@pytest.mark.parametrize(
    "agent", [{}, {"memory": "notes", "cite": True}, {"agent": "lenswalk", "tools": ("focus",)}, {"agent": "uniform"}]
)
def test_a_model_with_random_weights_writes_well_formed_turns(qwen, questions, agent):
    policy = load_policy(ModelConfig(model=qwen, use_cpu=True), EnvConfig(max_new_tokens=176, **agent))
    trajectory = guided(policy, questions[0], looks=1)
    assert len(trajectory.turns) == (2 if policy.env_config.tools else 1)
    # A grammar cannot say that a stretch must start before it ends.
    assert trajectory.answer and all(turn.valid or turn.outcome == "bad_arguments" for turn in trajectory.turns)


def test_guided_dialogues_are_right_look_often_enough_and_replay(qwen, data, tmp_path):
    flags = f"--model {qwen} --data {data}/questions.jsonl --output_dir {tmp_path} --guided --temperature 3 --use_cpu"
    main(["distill", *flags.split(), "--max_new_tokens", "150", "--min_look_share", "1"])
    dialogues = read_dialogues(tmp_path / "dialogues.jsonl")
    for dialogue in dialogues:
        replayed = replay(dialogue, EnvConfig(max_new_tokens=150))
        assert replayed.answer == dialogue.question.answer and len(replayed.lessons) == len(dialogue.turns) > 1
