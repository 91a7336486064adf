"""`foveate train` on two ranks, as the README starts it."""

import subprocess

import pytest
from foveate.storage.records import read_record, read_records
from foveate.tasks import write_questions
from runs import SMALL_PIPELINE, launch_line


@pytest.mark.slow
@pytest.mark.parametrize("launch_file", ["ddp", "zero2"])
def test_every_phase_runs_under_a_launcher(launch_file, qwen, questions, tmp_path):
    write_questions(tmp_path / "train.jsonl", questions[:3])
    write_questions(tmp_path / "test.jsonl", questions[2:])
    out = tmp_path / "run"
    files = f"--model {qwen} --data {tmp_path}/train.jsonl --eval_data {tmp_path}/test.jsonl --output_dir {out}"
    line, env = launch_line(launch_file)
    command = [*line, "-m", "foveate.scripts.cli", "train", *f"{files} {SMALL_PIPELINE}".split()]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)

    assert done.returncode == 0, done.stderr[-9000:]
    assert done.stdout.count("the trained policy  ") == 1
    assert (out / "adapter_model.safetensors").exists()
    assert [entry["step"] for entry in read_records(out / "grpo/metrics.jsonl") if "loss" in entry] == [1, 2]
    results = read_record(out / "results.json")
    for name in ("trained", "sft", "swapped", "untrained", "uniform", "blind"):
        assert (results[name]["questions"], results[name]["errors"], results[name]["hardware"]["ranks"]) == (2, 0, 2)
