import json
import os
import shutil
from dataclasses import replace

import pytest
from foveate.env import EnvConfig
from foveate.env.protocol import answer_reply, select_reply
from foveate.scripts.cli import main
from foveate.sft.dialogues import Dialogue, DialogueTurn, read_dialogues, replay
from foveate.sft.distill import with_floor
from foveate.tasks import write_questions
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import calls, fails, images_of, says, serving, text_of

LOOK = says(select_reply([4], "P: a O: b H: c U: d R: e"))


def distil(server, data, out, flags=""):
    command = f"distill --model m --base_url {server.url} --data {data} --output_dir {out} --max_retries 0 {flags}"
    main(command.split())
    return json.loads((out / "results.json").read_text()) if (out / "results.json").exists() else None


def looks_then_says_a(body):
    return says(answer_reply("A")) if "Your summary" in text_of(body) else LOOK


def test_only_right_and_well_formed_dialogues_are_kept(questions, tmp_path, capsys):
    write_questions(tmp_path / "q.jsonl", questions[:1])
    right = says(answer_reply("A"))
    wordy = says(answer_reply("A", "word " * 400))
    wordy[1]["usage"]["completion_tokens"] = 410
    with serving(says(answer_reply("B")), says("<oops>"), right, wordy, right, LOOK, right) as server:
        results = distil(server, tmp_path / "q.jsonl", tmp_path / "out", "--tries 9 --min_look_share 1")
    assert results["tries"] == {"wrong": 1, "malformed": 1, "too_long": 1, "good": 2}
    assert results["tokens"] == {"prompt": 700, "reply": 470} and "700 prompt" in capsys.readouterr().out
    [dialogue] = read_dialogues(tmp_path / "out/dialogues.jsonl")
    assert [turn.frame_times_s for turn in dialogue.turns] == [(3, 10, 16), (4,)]
    assert len({body["seed"] for body in server.bodies}) == 7


def test_an_answer_in_prose_is_taught_as_its_letter(questions, tmp_path):
    write_questions(tmp_path / "q.jsonl", questions[:1])
    with serving(LOOK, says("<think>no <answer> yet</think><answer>The answer is (A), I think.</answer>")) as server:
        distil(server, tmp_path / "q.jsonl", tmp_path / "out")
    [dialogue] = read_dialogues(tmp_path / "out/dialogues.jsonl")
    assert dialogue.turns[-1].reply == "<think>no &lt;answer> yet</think><answer>A</answer>"


@pytest.mark.parametrize("name", ["dialogues.jsonl", "results.json", "foveate.json"])
def test_a_file_that_is_not_the_runs_own_is_kept(data, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with serving(looks_then_says_a) as server, pytest.raises(SystemExit, match=f"already holds {name}"):
        distil(server, data / "questions.jsonl", tmp_path)
    assert (tmp_path / name).read_text() == "mine" and not server.bodies


def test_the_teacher_never_sees_the_label(questions, tmp_path):
    sent = []
    for label in "AB":
        write_questions(tmp_path / "q.jsonl", [replace(questions[0], answer=label)])
        with serving(LOOK, says(answer_reply(label))) as server:
            assert distil(server, tmp_path / "q.jsonl", tmp_path / label)["dialogues"] == 1
        sent.append(server.bodies)
    assert sent[0] == sent[1]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 3), max_size=40), st.integers(0, 100))
def test_the_floor_holds_and_drops_no_more_than_it_must(questions, lengths, percent):
    kept = with_floor([Dialogue(questions[0], (DialogueTurn((), ""),) * n) for n in lengths], percent / 100, 0)
    looking = sum(len(dialogue.turns) > 1 for dialogue in kept)
    assert looking == sum(n > 1 for n in lengths) and 100 * looking >= percent * len(kept)
    assert len(kept) == len(lengths) or 100 * looking < percent * (len(kept) + 1)


def test_a_teacher_that_never_looks_can_be_accepted_for_nothing(data, tmp_path):
    with serving(says("A")) as server:
        with pytest.raises(SystemExit, match="min_look_share 0"):
            distil(server, data / "questions.jsonl", tmp_path)
        paid = len(server.bodies)
        assert distil(server, data / "questions.jsonl", tmp_path, "--min_look_share 0")["dialogues"] == 2
        assert len(server.bodies) == paid


@pytest.mark.parametrize("fault", [fails(401), fails(500)], ids=["stopped", "errors"])
def test_an_interrupted_run_pays_for_no_reply_twice(data, tmp_path, fault):
    with serving(looks_then_says_a) as server:
        expected = distil(server, data / "questions.jsonl", tmp_path / "whole", "--tries 2")
        whole, server.bodies = server.bodies, []
        # No episode gets past its first reply.
        server.script = [lambda body: fault if "Your summary" in text_of(body) else LOOK]
        with pytest.raises(SystemExit):
            distil(server, data / "questions.jsonl", tmp_path / "cut", "--tries 2 --concurrency 1")
        stored = len((tmp_path / "cut/replies.jsonl").read_text().splitlines())
        with (tmp_path / "cut/replies.jsonl").open("a") as file:
            file.write('{"format_version": 1, "requ')
        server.script, server.bodies = [looks_then_says_a], []
        results = distil(server, data / "questions.jsonl", tmp_path / "cut", "--tries 2")
    assert stored >= 1 and len(whole) == 12 and len({body["seed"] for body in server.bodies}) == 12 - stored
    assert (results["tokens"], results["tries"]) == (expected["tokens"], expected["tries"])
    assert (tmp_path / "cut/dialogues.jsonl").read_text() == (tmp_path / "whole/dialogues.jsonl").read_text()


def test_ranks_share_a_local_teachers_work(tuned, data, tmp_path, monkeypatch):
    command = f"distill --model {tuned} --use_cpu --data {data}/questions.jsonl --min_look_share 0 --tries 6"
    main(f"{command} --output_dir {tmp_path}/one".split())
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "10":
        assert not (tmp_path / "two/dialogues.jsonl").exists()
        monkeypatch.setenv("RANK", rank)
        main(f"{command} --output_dir {tmp_path}/two".split())
    assert (tmp_path / "two/dialogues.jsonl").read_text() == (tmp_path / "one/dialogues.jsonl").read_text() != ""


def test_a_moved_run_pays_for_no_reply_twice_and_a_changed_video_gets_new_ones(data, tmp_path):
    project = shutil.copytree(data, tmp_path / "old")
    with serving(lambda body: fails(500) if "Your summary" in text_of(body) else LOOK) as server:
        with pytest.raises(SystemExit):
            distil(server, project / "questions.jsonl", project / "out", "--tries 1")
        project = project.rename(tmp_path / "new")
        shutil.copy(project / "2.mp4", project / "0.mp4")
        server.script, server.bodies = [looks_then_says_a], []
        assert distil(server, project / "questions.jsonl", project / "out", "--tries 1")["errors"] == 0
        first_turns = [text_of(body) for body in server.bodies if "Your summary" not in text_of(body)]
        assert len(first_turns) == 1 and "video 0?" in first_turns[0]
        shutil.copy(project / "1.mp4", project / "3.mp4")
        with pytest.raises(SystemExit, match=r"3\.mp4 is not the file"):
            distil(server, project / "questions.jsonl", project / "out", "--tries 1")


def test_a_teacher_may_move_and_may_not_be_retrained(qwen, data, tmp_path):
    def distil_with(teacher):
        flags = f"--data {data}/questions.jsonl --output_dir {tmp_path}/out --tries 1 --agent blind --max_new_tokens 2"
        main(f"distill --model {teacher} --use_cpu {flags}".split())

    distil_with(qwen)
    teacher = shutil.copytree(qwen, tmp_path / "teacher")
    distil_with(teacher)
    with (teacher / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, os.SEEK_END)
        weights.write(b"\1\1\1\1")
    with pytest.raises(SystemExit, match=r"weights or files of the model have changed.*teacher"):
        distil_with(teacher)


def test_lenswalk_dialogues_go_straight_into_sft(qwen, data, tmp_path):
    def reply(body):
        if body["model"] == "eyes":
            return says("a dog" if images_of(body) else "S1 | dog | 0-4")
        return says("A") if "History" in text_of(body) else calls("scan", {"start_s": 0, "end_s": 8, "query": "Who?"})

    with serving(reply) as server:
        flags = f"--agent lenswalk --observer eyes --observer_base_url {server.url}"
        assert distil(server, data / "questions.jsonl", tmp_path / "d", flags)["look_share"] == 1
    dialogue = read_dialogues(tmp_path / "d/dialogues.jsonl")[0]
    prompts = [seen.text for seen, _ in replay(dialogue, EnvConfig(agent="lenswalk", observer="eyes")).lessons]
    assert "S1 | dog" in prompts[1] and set(prompts) <= set(map(text_of, server.bodies))
    flags = f"--data {tmp_path}/d/dialogues.jsonl --output_dir {tmp_path}/sft --max_steps 1 --dialogues_per_step 2"
    main(["train_sft", "--model", qwen, "--use_cpu", *flags.split()])
    assert json.loads((tmp_path / "sft/foveate.json").read_text())["agent"]["agent"] == "lenswalk"
