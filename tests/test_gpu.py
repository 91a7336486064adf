"""The numbers that only a real card can show. test_null_cuda.py runs the same code without one."""

import json

import pytest
import torch
from foveate.scripts.cli import main
from foveate.storage.records import read_record
from runs import logged
from tiny_models import FAMILIES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

UPDATES = "--max_steps 3 --learning_rate 2e-3 --warmup_steps 0 --num_generations 8"


@pytest.fixture(autouse=True)
def fresh_compiler():
    """Each model and setting is another variant of the same layer, and the compiler keeps only so many."""
    torch.compiler.reset()


def assert_the_sampler_followed(run):
    """By the last step the weights have moved, and the replies still come from them."""
    last = logged(run)[0][-1]
    assert last["kl"] > 0
    assert last["sampler_gap"] < 0.02


def assert_all_valid(results):
    assert (results["errors"], results["invalid_rate"]) == (0, 0)


@pytest.mark.parametrize("flags", ["", "--compile false", "--bf16 false", "--train_vision"])
@pytest.mark.parametrize("family", FAMILIES)
def test_check(request, capsys, family, flags):
    main(["check", "--model", request.getfixturevalue(family), *flags.split()])
    report = json.loads(capsys.readouterr().out)
    assert report["failed"] == []
    assert report["device"] != "cpu"


@pytest.mark.parametrize("flags", ["", "--use_peft", "--train_vision"])
def test_graphs_follow_the_updates_and_constraints_hold(tuned, data, tmp_path, flags):
    questions = f"--data {data}/questions.jsonl"
    main(f"train_grpo --model {tuned} {questions} --output_dir {tmp_path}/grpo {UPDATES} {flags}".split())
    assert_the_sampler_followed(tmp_path / "grpo")
    main(f"eval --model {tmp_path}/grpo {questions} --output_dir {tmp_path}/eval".split())
    assert_all_valid(read_record(tmp_path / "eval/results.json"))


@pytest.mark.parametrize("flags", ["", "--use_peft false"])
def test_train_goes_from_questions_to_a_scored_policy(qwen, data, tmp_path, flags):
    files = f"--data {data}/questions.jsonl --eval_data {data}/questions.jsonl --output_dir {tmp_path}"
    guesses = "--teacher_temperature 3 --tries 12"  # A random model needs luck for its dialogues.
    main(f"train --model {qwen} {files} --max_new_tokens 130 {guesses} {UPDATES} {flags}".split())
    assert_the_sampler_followed(tmp_path / "grpo")
    results = read_record(tmp_path / "results.json")
    for name in ("trained", "sft", "swapped", "untrained", "uniform", "blind"):
        assert_all_valid(results[name])
