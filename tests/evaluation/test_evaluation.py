"""Scores that can be trusted: what counts, what is recorded, and what must not change a result."""

import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from foveate.env import EnvConfig, Video, VideoError
from foveate.env.protocol import answer_reply, read_free_form
from foveate.errors import InputError
from foveate.evaluation import compare, comparison_table, evaluate, transcript
from foveate.evaluation.significance import mcnemar_p, wilson_interval
from foveate.policy import ModelConfig, SamplingConfig, load_policy
from foveate.scripts.cli import main
from foveate.storage.records import read_records
from foveate.tasks import write_questions
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted_policy import Scripted


def records(folder):
    return read_records(Path(folder, "trajectories.jsonl"))


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def replying(*replies, env_config=None, version=None):
    """The answers to q0, q1, … are A, B, C, A."""
    return Scripted(lambda request: replies[int(request.question_id[1:])], env_config, version)


def many(questions, count):
    return [replace(questions[n % 4], id=f"q{n}", question=f"What is {'in ' * n}video {n}?") for n in range(count)]


def run_eval(model, data, out, flags=""):
    main(["eval", "--model", model, "--data", str(data), "--output_dir", str(out), "--use_cpu", *flags.split()])
    return results(out)


def test_interval_and_test_match_numbers_worked_by_hand():
    assert wilson_interval(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert wilson_interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert mcnemar_p(9, 1) == mcnemar_p(1, 9) == 2 * 11 / 1024
    assert mcnemar_p(0, 0) == mcnemar_p(3, 3) == 1
    assert mcnemar_p(2600, 2400) == pytest.approx(0.0049, abs=1e-4)


@settings(derandomize=True, max_examples=50)
@given(st.integers(0, 500), st.integers(1, 500))
def test_an_interval_holds_its_score_and_mirrors(right, wrong):
    low, high = wilson_interval(right, right + wrong)
    assert 0 <= low <= right / (right + wrong) < high < 1
    assert wilson_interval(wrong, right + wrong) == pytest.approx((1 - high, 1 - low))


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Based on the frames, (C)", "C"),
        ("A or B", None),
        ("It is green.", "B"),
        ("<answer>B</answer>", "B"),
        ("<think>Perhaps A.</think> The answer is C.", "C"),
        ("Perhaps A.</think>C", "C"),
        ("<think>The answer is A, unless", None),
        ("<answer>A</answer><answer>B</answer>", None),
        ("<summarize>H: the answer is B</summarize><select>3</select>", None),
        ("", None),
    ],
)
def test_a_reply_outside_the_protocol_is_read_as_a_person_would(reply, answer):
    assert read_free_form(reply, ("red", "green", "blue")) == answer


def test_a_free_form_answer_scores_and_is_still_an_invalid_reply(questions, tmp_path):
    asks_for_tags = EnvConfig(agent="uniform", plain_prompt=False)
    policy = replying("A or B", answer_reply("B"), "Based on the frames, (C)", "B", env_config=asks_for_tags)
    found = evaluate(policy, questions, tmp_path)
    assert [record["answer"] for record in records(tmp_path)] == [None, "B", "C", "B"]
    assert (found["accuracy"], found["invalid_rate"], found["free_form"]) == (0.5, 0.75, 2)
    assert (found["right"], found["wrong"], found["unanswered"], found["errors"]) == (2, 1, 1, 0)
    assert (found["frames"], found["turns"], found["tokens"]) == (8, 1, 110)
    assert found["accuracy_interval"] == pytest.approx((0.15, 0.85), abs=1e-3)


def test_errors_stay_in_the_denominator_apart_from_wrong_answers_and_are_retried(questions, tmp_path):
    found = evaluate(replying("A", VideoError("gone"), "C", "B", version="1"), questions, tmp_path)
    assert (found["accuracy"], found["questions"], found["wrong"], found["errors"]) == (0.5, 4, 1, 1)
    found = evaluate(again := replying(*"ABCA", version="1"), questions, tmp_path)
    assert again.asked == ["q1"]
    assert (found["accuracy"], found["wrong"], found["errors"]) == (0.75, 1, 0)


def test_a_corrupt_video_does_not_end_the_run(questions, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(Path(questions[0].video_path).read_bytes()[:900])
    asked = [replace(questions[0], video_path=str(tmp_path / "cut.mp4")), *questions[1:]]
    found = evaluate(replying(*"ABCA"), asked, tmp_path / "out")
    assert (found["accuracy"], found["errors"], found["prompt"]["question_id"]) == (0.75, 1, "q1")
    assert "cut.mp4" in records(tmp_path / "out")[0]["error"]


def test_official_breakdown_and_submission(questions, tmp_path):
    spans = [((0.0, 20.0),), ((0.0, 2.0),), (), ()]
    asked = [replace(q, categories=(("type", kind),), evidence=s) for q, kind, s in zip(questions, "xxxy", spans)]
    official = evaluate(replying(*"ABAA"), asked, tmp_path / "a")["official"]
    assert [official["breakdown"]["type"][kind]["accuracy"] for kind in "xy"] == [2 / 3, 1]
    assert "grounding" not in official  # The agent was not asked to cite.

    hidden = [replace(question, answer=None, benchmark="egoschema") for question in questions]
    assert evaluate(replying("C", "?", "A", "B"), hidden, tmp_path / "b")["accuracy"] is None
    assert json.loads((tmp_path / "b/submission.json").read_text()) == {"q0": 2, "q1": -1, "q2": 0, "q3": 1}


def test_another_run_is_refused_with_the_difference_and_nothing_is_lost(questions, tmp_path):
    evaluate(replying(*"ABCA"), questions, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="frames_per_turn: was 8, is now 4"):
        evaluate(replying(*"ABCA", env_config=EnvConfig(agent="uniform", frames_per_turn=4)), questions, tmp_path)
    with pytest.raises(InputError, match=r"question q0 has changed since .* \(answer\)"):
        evaluate(replying(*"ABCA"), [replace(questions[0], answer="B"), *questions[1:]], tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

    (tmp_path / "other").mkdir()
    (tmp_path / "other/results.json").write_text("mine")
    with pytest.raises(InputError, match=r"already holds results\.json, which is not from this run"):
        evaluate(replying(*"ABCA"), questions, tmp_path / "other")


def test_new_weights_under_an_old_name_are_refused(qwen, tuned, data, tmp_path):
    model = str(shutil.copytree(qwen, tmp_path / "model"))
    arguments = model, data / "questions.jsonl", tmp_path / "out", "--agent blind --max_new_tokens 40"
    run_eval(*arguments)
    shutil.copy(Path(tuned, "model.safetensors"), model)
    with pytest.raises(SystemExit, match="weights or files of the model have changed"):
        run_eval(*arguments)


def assert_same_episodes(folder, expected):
    def split(record):
        margins = [turn.pop("margin") for turn in record["turns"]]
        return {
            key: value for key, value in record.items() if key not in ("seconds", "reward", "reward_terms")
        }, margins

    found, expected = ({r["question"]["id"]: split(r) for r in records(each)} for each in (folder, expected))
    assert found.keys() == expected.keys()
    for key, (record, margins) in found.items():
        assert record == expected[key][0]
        assert margins == pytest.approx(expected[key][1], abs=1e-4)


def test_greedy_results_do_not_depend_on_batch_size_order_or_interruption(tuned, questions, tmp_path):
    def run(name, batch_size, asked, stop_after=None):
        policy = load_policy(ModelConfig(model=tuned, use_cpu=True, batch_size=batch_size))
        play = policy.run

        def interrupted(episodes):
            for count, trajectory in enumerate(play(episodes)):
                if count == stop_after:
                    raise KeyboardInterrupt
                yield trajectory

        policy.run = interrupted
        evaluate(policy, asked, tmp_path / name)

    asked = many(questions, 18)
    run("one", 1, asked)
    run("sixteen", 16, asked)
    run("shuffled", 16, random.Random(0).sample(asked, 18))
    with pytest.raises(KeyboardInterrupt):
        run("interrupted", 16, asked, stop_after=7)
    assert len(records(tmp_path / "interrupted")) == 7
    run("interrupted", 3, asked[::-1])
    assert len({json.dumps(record["turns"]) for record in records(tmp_path / "one")}) == 18
    for name in ("sixteen", "shuffled", "interrupted"):
        assert_same_episodes(tmp_path / name, tmp_path / "one")


def test_a_run_records_what_it_takes_to_repeat_it(tuned, data, tmp_path):
    flags = "--temperature 1 --seed 7 --max_pixels 3136 --frames_per_turn 2"
    found = run_eval(tuned, data / "questions.jsonl", tmp_path / "a", flags)
    assert {"seed": 7, "max_pixels": 3136, "frames_per_turn": 2}.items() <= found["config"].items()
    assert all(found["inputs"][name] for name in ("weights_hash", "code_hash", "torch_version", "av_version"))
    assert "<answer>" in found["prompt"]["system"] and found["prompt"]["user"].count("[frame]") == 2
    assert found["hardware"]["dtype"] == "torch.float32"
    assert records(tmp_path / "a")[0]["reward_terms"].keys() == {"gain", "summary", "stop", "format"}
    main(["eval", "--config", str(tmp_path / "a/repeat.yaml"), "--output_dir", str(tmp_path / "b")])
    assert_same_episodes(tmp_path / "b", tmp_path / "a")


def test_two_ranks_give_the_results_of_one(tuned, data, tmp_path):
    run_eval(tuned, data / "questions.jsonl", tmp_path / "one")
    command = [sys.executable, "-m", "foveate.scripts.cli", "eval", "--config", str(tmp_path / "one/repeat.yaml")]
    ranks = [
        subprocess.Popen(
            [*command, "--output_dir", str(tmp_path / "two")],
            env=os.environ | {"RANK": rank, "WORLD_SIZE": "2"},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    assert b"accuracy" in b"".join(rank.communicate()[0] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert results(tmp_path / "two")["hardware"]["ranks"] == 2
    assert_same_episodes(tmp_path / "two", tmp_path / "one")


def test_missing_videos_stop_the_run_or_are_left_out_and_counted(qwen, questions, tmp_path, capsys):
    write_questions(file := tmp_path / "q.jsonl", [replace(questions[0], video_path="/absent.mp4"), *questions[1:]])
    with pytest.raises(SystemExit, match=r"(?s)absent\.mp4.*--skip_missing_videos"):
        run_eval(qwen, file, tmp_path / "out")
    found = run_eval(qwen, file, tmp_path / "out", "--skip_missing_videos --agent blind --max_new_tokens 40")
    assert (found["questions"], found["left_out"]) == (3, 1)
    assert "Left out for missing videos: 1 question." in capsys.readouterr().out


@pytest.mark.parametrize("command", ["eval", "train_sft", "train_grpo"])
def test_decord_gives_the_model_the_same_frames(command, tuned, data, tmp_path, monkeypatch):
    pytest.importorskip("decord")
    read, seen = Video.timed_frames_at, {"pyav": {}, "decord": {}}

    def spy(video, seconds):
        frames = read(video, seconds)
        seen[video.decoder] |= {(video.path, time_s): image for time_s, (_, image) in zip(seconds, frames)}
        return frames

    monkeypatch.setattr(Video, "timed_frames_at", spy)
    file = data / ("dialogues.jsonl" if command == "train_sft" else "questions.jsonl")
    flags = {"eval": "", "train_sft": "--max_steps 1", "train_grpo": "--max_steps 1 --num_generations 2"}[command]
    for decoder in ("decord", "pyav"):
        assert not seen["pyav"]
        arguments = f"--model {tuned} --data {file} --output_dir {tmp_path / decoder} --use_cpu --decoder {decoder}"
        main([command, *arguments.split(), *flags.split()])
    assert len(seen["pyav"]) >= 12 and seen["pyav"].keys() == seen["decord"].keys()
    assert all(np.array_equal(image, seen["decord"][key]) for key, image in seen["pyav"].items())


def test_compare_pairs_the_questions_that_runs_share(questions, tmp_path, capsys):
    asked = [replace(question, answer="A") for question in many(questions, 12)]
    evaluate(replying(*"ABBBBBBBBBAB"), asked, tmp_path / "a")
    evaluate(replying(*"BAAAAAAAAAA"), asked[10::-1], tmp_path / "b")
    first, second = rows = compare([tmp_path / "a", tmp_path / "b"])
    assert (first["accuracy"], first["unshared"], second["accuracy"]) == (2 / 11, 1, 10 / 11)
    assert (second["wins"], second["losses"], second["p"]) == (9, 1, 22 / 1024)
    main(["compare", str(tmp_path / "a"), str(tmp_path / "b")])
    printed = capsys.readouterr().out
    assert printed == comparison_table(rows) + "\n"
    assert "+72.7 |" in printed and "0.021 |" in printed and "Left out: 1 question that" in printed

    evaluate(replying(*"ABCA"), [replace(q, question="Another?") for q in questions], tmp_path / "c")
    (tmp_path / "b/trajectories.jsonl").write_text(json.dumps(records(tmp_path / "b")[0]))
    for other, message in (("c", "share no question"), ("absent", "no finished"), ("b", "no finished")):
        with pytest.raises(InputError, match=message):
            compare([tmp_path / "a", tmp_path / other])


def test_ask_leaves_a_report(tuned, questions, tmp_path, capsys):
    flags = ["--options", "red", "blue", "--model", tuned, "--use_cpu", "--output_dir", str(tmp_path)]
    main(["ask", questions[0].video_path, "Which colour?", *flags])
    [record] = records(tmp_path)
    assert f"Answer: {record['answer']}. " in capsys.readouterr().out
    assert "Which colour?" in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "submission.json").exists()


def test_a_reply_cannot_steer_the_terminal(questions, tmp_path):
    evaluate(replying("\x1b[2JA"), questions[:1], tmp_path, SamplingConfig())
    assert "\\x1b[2JA" in transcript(records(tmp_path)[0])
