"""A score means one thing wherever it is shown, and says what it leaves out."""

import json
import shutil
from dataclasses import replace

import pytest
from foveate.env import EnvConfig
from foveate.errors import InputError
from foveate.evaluation import compare, comparison_table, evaluate, scored_episodes, summarize, synopsis
from foveate.evaluation.ablation import write_ablation
from foveate.policy import SamplingConfig
from foveate.policy.trajectory import ServerError
from foveate.scripts.cli import main
from foveate.storage.contents import video_hash
from foveate.storage.trained_on import save_trained_on, trained_on
from foveate.tasks import official_scores, write_questions
from scripted_policy import Scripted
from servers import says, serving

LONG = "A man is riding a red bicycle along the river as night falls"


def answering(reply="A"):
    return Scripted(lambda _: reply, EnvConfig(agent="blind"))


def test_every_command_gives_one_accuracy_and_the_same_caveats(questions, tmp_path):
    """Of the labelled questions, q0 is right in free text, q1 wrong, q2 an error and q3 right."""
    hidden = [replace(question, id=f"h{n}", answer=None) for n, question in enumerate(questions)]
    asked = [replace(q, benchmark="longvideobench", categories=(("level", "L1"),)) for q in [*questions, *hidden]]

    def reply(request):
        return {"q0": "It is (A)", "q2": ServerError("503")}.get(request.question_id, "<answer>A</answer>")

    policy = Scripted(reply, EnvConfig(agent="blind", plain_prompt=False))
    results = evaluate(policy, asked, tmp_path / "run", left_out=2, not_sampled=12, bad_rows=1)
    [row] = rows = compare([tmp_path / "run"])
    table = write_ablation(tmp_path, {"variant": [(tmp_path / "run", None)]})
    held_out = summarize(list(scored_episodes(policy, asked, SamplingConfig())))
    by_level = results["official"]["breakdown"]["level"]["L1"]
    assert {each["accuracy"] for each in (results, row, held_out, by_level)} == {results["official"]["score"]} == {0.5}
    assert results["caveats"] == [
        "Accuracy covers the 4 questions with a label, and leaves out 4 without one.",
        "The score covers a random sample of 8 of 20 questions (max_questions).",
        "Left out for missing videos: 2 questions.",
        "Left out as unreadable: 1 row of the question file.",
        "1 question failed with an error, which counts as a wrong answer.",
    ]
    for shown in (synopsis(results, "run"), comparison_table(rows), table, (tmp_path / "run/report.html").read_text()):
        assert all(caveat in shown for caveat in results["caveats"])
    assert " 50.0 |" in table
    assert json.loads((tmp_path / "run/submission.json").read_text()) == {f"h{n}": "A" for n in range(4)}


def test_a_mean_over_tasks_and_grounding_count_labelled_rows_only(questions):
    rows = zip(questions, "xxyz", ["A", None, "C", None])
    asked = [
        replace(question, benchmark="mlvu", categories=(("task", task),), answer=answer, evidence=((0.0, 4.0),))
        for question, task, answer in rows
    ]
    official = official_scores(asked, {"q0": "A", "q2": "A"}, {"q0": (0, 4)})
    assert official["score"] == official["grounding"]["Acc@GQA"] == 0.5
    star = [replace(q, benchmark="star", categories=(("type", kind),)) for q, kind in zip(questions, "xxxy")]
    assert official_scores(star, {"q3": "A"})["score"] == 0.5


def test_training_videos_are_recognised_under_any_name(questions, tmp_path, capsys):
    (model := tmp_path / "model").mkdir()
    save_trained_on({video_hash(questions[0].video_path)}, model)
    renamed = replace(questions[0], video_path=str(shutil.copy(questions[0].video_path, tmp_path / "new.mp4")))
    namesake = replace(questions[1], video_path=str(shutil.copy(questions[1].video_path, tmp_path / "0.mp4")))
    write_questions(tmp_path / "q.jsonl", [renamed, namesake])
    with serving(says("A")) as server:
        flags = f"--model {model} --base_url {server.url} --data {tmp_path}/q.jsonl --output_dir {tmp_path}/out"
        main(["eval", *flags.split(), "--agent", "blind"])
    assert "trained on the videos of 1 of the 2 questions" in capsys.readouterr().out.splitlines()[1]

    (model / "trained_on.json").write_text('{"format_version": 1, "videos": "abc"}')
    with pytest.raises(InputError, match=r"trained_on\.json is damaged"):
        trained_on(str(model))


@pytest.mark.parametrize("reference", [LONG, "傍晚时分一个男人沿着河边骑着一辆红色的自行车慢慢地回家去了"])
def test_long_references_need_a_judge(questions, tmp_path, reference):
    asked = [replace(question, options=(), answer=reference) for question in questions]
    with pytest.raises(InputError, match=r"4 of the 4 reference answers .* Add --judge"):
        evaluate(answering(), asked, tmp_path / "out")
    write_questions(tmp_path / "q.jsonl", asked)
    with pytest.raises(SystemExit, match="Add --judge"):  # The folder holds no model, so none was loaded.
        main(["eval", "--model", str(tmp_path), "--data", f"{tmp_path}/q.jsonl", "--output_dir", f"{tmp_path}/out"])
    assert not (tmp_path / "out").exists()


def test_a_few_long_references_are_counted_beside_the_score(questions, tmp_path):
    asked = [replace(questions[0], id=f"q{n}", options=(), answer=LONG, other_answers=("cycling",)) for n in range(10)]
    asked[0] = replace(asked[0], other_answers=())
    results = evaluate(answering("cycling"), asked, tmp_path)
    assert results["accuracy"] == 0.9 and "--judge could accept an answer to 1 question" in results["caveats"][0]


def test_a_sample_is_said_to_be_one(data, tmp_path, capsys):
    with serving(says("A")) as server:
        flags = f"--model m --base_url {server.url} --data {data}/questions.jsonl --output_dir {tmp_path}"
        main(["eval", *flags.split(), "--agent", "blind", "--max_questions", "3"])
    assert "a random sample of 3 of 4 questions" in capsys.readouterr().out.splitlines()[1]


def test_a_span_of_time_is_scored_by_its_overlap_and_never_by_the_judge(questions, tmp_path):
    asked = [replace(question, options=(), answer="2.0 to 6.0", evidence=((2.0, 6.0),)) for question in questions[:2]]
    replies = {"q0": "2 to 5", "q1": "2 to 3"}
    policy = Scripted(lambda r: "yes" if r.role == "judge" else replies[r.question_id], EnvConfig(agent="blind"))
    policy.judge = policy
    results = evaluate(policy, asked, tmp_path)
    assert (results["accuracy"], results["official"]["grounding"]["mIoU"]) == (0.5, (0.75 + 0.25) / 2)
