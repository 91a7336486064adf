import json
from dataclasses import replace

import pytest
from foveate.config_files import RECIPES
from foveate.env import EnvConfig
from foveate.evaluation.ablation import write_ablation
from foveate.scripts import ablate
from foveate.scripts.ablate.stages import Stage, run_stages
from foveate.scripts.cli import main
from foveate.sft.dialogues import read_dialogues, replay, with_memory
from foveate.storage import identity as provenance
from foveate.storage.agent import saved_agent
from servers import says, serving


@pytest.fixture
def command(tmp_path, monkeypatch, data, qwen):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sft.yaml").write_text("max_steps: 1\nmax_pixels: 3136\nmax_new_tokens: 24\n")
    (tmp_path / "grpo.yaml").write_text("max_steps: 1\nnum_generations: 2\nbatch_size: 7\n")
    flags = f"--model {qwen} --dialogues {data}/dialogues.jsonl --data {data}/questions.jsonl --use_cpu"
    flags += f" --eval_data {data}/questions.jsonl --sft_config sft.yaml --grpo_config grpo.yaml --output_dir out"
    return ["ablate", *flags.split()]


def test_every_shipped_variant_is_planned_and_differs_as_it_says(command, monkeypatch):
    planned = []
    monkeypatch.setattr(ablate, "run_stages", lambda stages, *_, **__: planned.extend(stages) or set(stages))
    with pytest.raises(SystemExit, match="stages failed"):
        main([*command, "--max_questions", "2", "--subtitles", "without"])
    stages = {stage.folder.as_posix().removeprefix("out/"): stage for stage in planned}
    assert {name.split("/")[1] for name in stages if name.endswith("eval")} == {
        path.stem for path in (RECIPES / "ablations").iterdir()
    }
    assert sum(stage.command == "train_sft" for stage in planned) == 9
    assert all(planned.index(stage.after) < planned.index(stage) for stage in planned if stage.after)

    whole, other = (stages[f"variants/{name}/seed-2/model"].settings for name in ("grpo", "no_gain"))
    assert {key for key in whole | other if whole.get(key) != other.get(key)} == {"gain_weight", "output_dir"}
    assert (whole["model"], whole["seed"], whole["max_questions"]) == ("out/sft/summary/seed-2", 2, 2)
    direct = stages["variants/direct/seed-0/eval"].settings
    assert (direct["agent"], direct["max_pixels"]) == ("uniform", 3136)
    assert all(
        (s.settings["batch_size"], s.settings["subtitles"]) == ("7", "without") for s in planned if s.command == "eval"
    )
    assert not direct.keys() & {"max_questions", "max_turns"}


def test_a_folder_of_another_run_is_left_alone(command, tmp_path):
    with pytest.raises(SystemExit, match="which is not from this run"):
        main([*command, "--output_dir", "."])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gain_wieght: 1", "variant mine.yaml: unknown key 'gain_wieght'; did you mean gain_weight"),
        ("memory: note", "memory names 'note'"),
        ("tools: [selct]", "tools names 'selct'"),
        ("grounding_weight: 1", "needs --cite"),
        ("model: other", "model is the same for all variants"),
    ],
)
def test_a_mistake_in_a_variant_stops_the_run_before_it_starts(command, tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(SystemExit, match=message):
        main([*command, "--variants", "grpo", "mine.yaml"])
    assert not (tmp_path / "out/sft").exists()


def test_a_variant_is_trained_scored_and_plotted(command, tmp_path, capsys, monkeypatch):
    main([*command, "--variants", "unstructured", "--seeds", "5"])
    [figures] = json.loads((tmp_path / "out/results.json").read_text())["variants"]["unstructured"]
    run = tmp_path / "out/variants/unstructured/seed-5"
    assert figures["accuracy"] == json.loads((run / "eval/results.json").read_text())["accuracy"]
    assert saved_agent(str(run / "model"))["memory"] == "notes" and not list(run.glob("model/checkpoint-*"))
    assert "| unstructured |" in capsys.readouterr().out
    assert (tmp_path / "out/accuracy_by_frames.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.setattr(provenance, "_code_hash", lambda: "upgraded")
    main([*command, "--variants", "unstructured", "--seeds", "5"])
    printed = capsys.readouterr().out
    assert "| unstructured |" in printed and "eval: done" not in printed


def test_a_failed_stage_stops_only_what_needs_it(tmp_path, data):
    def stage(name, file, after=None):
        return Stage("dialogues", {"data": str(data / file), "output_dir": str(tmp_path / name)}, after)

    broken = stage("a", "missing.jsonl")
    stages = [broken, stage("b", "questions.jsonl", broken), stage("c", "questions.jsonl")]
    assert run_stages(stages, 2, None, use_cpu=True, skip=lambda _: False) == set(stages[:2])
    assert "missing.jsonl" in (tmp_path / "a.log").read_text()
    assert [(tmp_path / name).exists() for name in "bc"] == [False, True]


def test_a_key_in_a_url_reaches_the_stage_and_none_of_its_files(tmp_path, data):
    key = "sk-0123456789abcdef"
    with serving(says("A")) as server:
        settings = {"model": "m", "base_url": f"{server.url}/{key}", "agent": "blind"}
        settings |= {"data": str(data / "questions.jsonl"), "output_dir": str(tmp_path / "eval")}
        assert not run_stages([Stage("eval", settings)], 1, None, use_cpu=True, skip=lambda _: False)
    assert not [path for path in tmp_path.rglob("*.*") if key in path.read_text()]


def test_the_table_gives_mean_and_deviation(tmp_path):
    for seed, accuracy in enumerate((0.5, 0.7, 0.9)):
        results = {"accuracy": accuracy, "frames": 6, "turns": 2, "errors": 0, "config": {"seed": seed}}
        (tmp_path / str(seed)).mkdir()
        (tmp_path / f"{seed}/results.json").write_text(json.dumps({"format_version": 1} | results))
    table = write_ablation(tmp_path, {"a": [(tmp_path / str(seed), None) for seed in range(3)]})
    cells = [cell.strip() for cell in table.splitlines()[2].split("|")]
    assert cells[1:5] == ["a", "3", "70.0 ± 20.0", "6.0 ± 0.0"]


@pytest.mark.parametrize("memory", ["notes", "none"])
def test_restated_dialogues_replay_in_full_without_the_fields(data, memory):
    for dialogue in read_dialogues(data / "dialogues.jsonl"):
        lessons = replay(with_memory(dialogue, memory), replace(EnvConfig(), memory=memory)).lessons
        assert len(lessons) == len(dialogue.turns) and not any("O:" in seen.text + reply for seen, reply in lessons)
        assert all(("only part of the video" in seen.text) == (memory == "notes") for seen, _ in lessons[1:])
