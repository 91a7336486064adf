"""`compare` credits a policy with nothing but its own answers."""

import json
import random
import shutil
from dataclasses import replace

import pytest
from foveate.env import EnvConfig
from foveate.errors import InputError
from foveate.evaluation import compare, comparison_table, evaluate
from foveate.evaluation.significance import accuracy_interval, paired_p
from foveate.evaluation.stored import read_evaluation
from foveate.policy.trajectory import ServerError
from foveate.storage.records import read_records, write_records
from foveate.tasks import DataConfig
from foveate.tasks.splits import with_swapped_videos
from scripted_policy import Scripted


def run(folder, questions, reply="A", **more):
    policy = Scripted(reply if callable(reply) else lambda _: reply, EnvConfig(agent="blind"))
    evaluate(policy, questions, folder, **more)
    return folder


def as_0_1_0(folder):
    """That release recorded no videos, and counted a row with no label as wrong."""
    (folder / "videos.jsonl").unlink()
    results = json.loads((folder / "results.json").read_text())
    for key in ("scored", "not_sampled", "bad_rows", "unmatchable", "trained_on", "caveats", "first_errors", "server"):
        del results[key]
    results["accuracy"] = results["official"]["score"] = results["right"] / results["questions"]
    results["official"]["scored"] = results["questions"]
    (folder / "results.json").write_text(json.dumps(results))
    return folder


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"answer": "A"}, "label"),
        ({"other_answers": ("A",)}, "label"),
        ({"options": ("green", "red", "blue"), "answer": "A"}, "question"),
        ({"clip": (2.0, 9.0)}, "question"),
        ({"hint": "It is green."}, "question"),
    ],
)
def test_a_changed_question_is_left_out_and_named(questions, tmp_path, change, cause):
    before = run(tmp_path / "before", questions)
    after = run(tmp_path / "after", [questions[0], replace(questions[1], **change), *questions[2:]])
    first, second = rows = compare([before, after])
    assert first["accuracy"] == second["accuracy"] == 2 / 3
    assert (second["wins"], second["change"], second["p"], second["changed"]) == (0, 0, 1, {cause: 1})
    assert "Left out: 1 question (such as q1) with another" in comparison_table(rows)


def test_videos_are_told_apart_by_their_contents(questions, tmp_path):
    copies = [replace(q, video_path=str(shutil.copy(q.video_path, tmp_path / f"copy-{q.id}.mp4"))) for q in questions]
    before = run(tmp_path / "before", copies)
    assert compare([before, run(tmp_path / "elsewhere", questions)])[1]["questions"] == 4
    shutil.copy(questions[3].video_path, copies[1].video_path)
    assert compare([before, run(tmp_path / "after", copies)])[1]["changed"] == {"video": 1}


def test_another_judge_or_another_rule_of_matching_wins_nothing(questions, tmp_path):
    asked = [replace(question, options=(), answer="a kite") for question in questions]
    plain = run(tmp_path / "plain", asked, "a glider")
    judged = Scripted(lambda request: "yes" if request.role == "judge" else "a glider", EnvConfig(agent="blind"))
    judged.config = replace(judged.config, judge="j", judge_base_url="http://127.0.0.1/v1")
    judged.judge = judged
    assert evaluate(judged, asked, tmp_path / "judged")["accuracy"] == 1
    with pytest.raises(InputError, match=r"judged has 4 questions \(such as q0\) graded by another judge"):
        compare([plain, tmp_path / "judged"])

    episodes = shutil.copytree(plain, tmp_path / "lenient") / "trajectories.jsonl"
    first, *rest = read_records(episodes)
    write_records(episodes, [first | {"correct": True}, *rest])
    row = compare([plain, episodes.parent])[1]
    assert (row["wins"], row["changed"]) == (0, {"verdict": 1})


def test_a_servers_failure_counts_against_accuracy_and_is_no_win_for_the_other_run(questions, tmp_path):
    flaky = run(tmp_path / "flaky", questions, lambda r: ServerError("503") if r.question_id == "q0" else "A")
    first, second = rows = compare([flaky, run(tmp_path / "steady", questions)])
    assert (first["accuracy"], second["accuracy"]) == (0.25, 0.5)
    assert (second["tested"], second["wins"], second["change"]) == (3, 0, 0)
    assert "1 question failed with an error" in comparison_table(rows)


def test_hints_that_a_setting_shows_are_an_experiment_and_said_to_be(questions, tmp_path):
    hinted = [replace(question, hint="Look closely.") for question in questions]
    without = run(tmp_path / "without", questions, data=DataConfig(data="q"))
    row = compare([without, run(tmp_path / "with", hinted, data=DataConfig(data="q", hints=True))])[1]
    assert row["questions"] == 4 and "setting hints differs" in row["caveats"][0]


@pytest.mark.parametrize("seed", range(4))
def test_one_policy_never_beats_itself_however_its_file_is_sorted_numbered_and_relabelled(questions, tmp_path, seed):
    rng = random.Random(seed)
    asked = [replace(questions[n % 4], id=f"val_{n}", question=f"Is it {n // 4}?") for n in range(12)]
    edited = [replace(q, other_answers=("C" if q.answer != "C" else "A",)) for q in asked[:3]] + asked[3:]
    renumbered = [replace(question, id=f"val_{n}") for n, question in enumerate(rng.sample(edited, 12))]
    letter = rng.choice("ABC")
    first, second = compare([run(tmp_path / "a", asked, letter), run(tmp_path / "b", renumbered, letter)])
    assert (second["questions"], second["wins"], second["losses"]) == (9, 0, 0)
    assert first["accuracy"] == second["accuracy"]


def test_results_of_0_1_0_compare_and_are_read_by_todays_rule(questions, tmp_path):
    asked = [*questions[:3], replace(questions[3], answer=None)]
    gone = [replace(q, video_path=str(shutil.copy(q.video_path, tmp_path))) for q in asked]
    old = as_0_1_0(run(tmp_path / "old", gone))
    for video in tmp_path.glob("*.mp4"):
        video.unlink()
    first, second = compare([old, run(tmp_path / "new", asked, "B")])
    assert (first["accuracy"], second["wins"], second["losses"]) == (1 / 3, 1, 1)
    assert read_evaluation(old)[0]["accuracy"] == 1 / 3 and "not recorded" in first["caveats"][0]


@pytest.mark.parametrize("key", ["frames", "seconds", "correct", "tokens", "turns", "question", "duration_s"])
def test_a_damaged_episode_is_named(questions, tmp_path, key):
    path = run(tmp_path, questions) / "trajectories.jsonl"
    records = read_records(path)
    records[1][key] = "N/A"
    write_records(path, records)
    with pytest.raises(InputError, match=f"trajectories.jsonl.*number 2, {key}"):
        compare([tmp_path, tmp_path])


def test_questions_that_stand_or_fall_with_their_video_count_once(questions, tmp_path):
    labelled = [replace(question, answer="A", categories=(("task", "all"),)) for question in questions]
    repeated = [replace(each, id=f"{each.id}-{number}") for each in labelled for number in range(20)]

    def compared(name, asked):
        half_right = run(tmp_path / name, asked, lambda request: "A" if request.question_id < "q2" else "B")
        return compare([run(tmp_path / f"{name}-wrong", asked, "B"), half_right])[1]

    once = compared("once", labelled)
    often = compared("often", repeated)
    assert (often["wins"], often["p"]) == (40, once["p"])
    assert often["accuracy_interval"] == pytest.approx(once["accuracy_interval"], abs=0.04)
    results, _ = read_evaluation(tmp_path / "often")
    assert results["official"]["breakdown"]["task"]["all"]["interval"] == list(often["accuracy_interval"])


def test_intervals_and_tests_hold_their_level_when_videos_differ_in_difficulty():
    rng = random.Random(0)
    videos = [str(video) for video in range(40) for _ in range(10)]

    def episodes():
        chance = {video: rng.betavariate(1, 1) for video in videos[::10]}
        return [{"correct": rng.random() < chance[video], "question": {"video_path": video}} for video in videos]

    covered = 0
    significant = 0
    for _ in range(400):
        first, other = episodes(), episodes()
        low, high = accuracy_interval(first)
        covered += low <= 0.5 <= high
        significant += paired_p([b["correct"] - a["correct"] for a, b in zip(first, other)], videos) < 0.05
    assert 0.92 < covered / 400 < 0.98 and significant / 400 < 0.07


def test_a_run_is_compared_with_its_control_on_swapped_videos(questions, tmp_path):
    clips = [replace(question, clip=(number, 10)) for number, question in enumerate(questions)]
    control = run(tmp_path / "swapped", with_swapped_videos(clips), "C", swapped=True)
    _, row = compare([run(tmp_path / "own", clips), control])
    assert (row["tested"], row["wins"], row["losses"]) == (4, 1, 2)
    assert "another one's video" in row["caveats"][0]
