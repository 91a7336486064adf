import json

import pytest
import torch
from foveate.scripts.cli import main
from tiny_models import FAMILIES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("flags", ["", "--compile false", "--bf16 false", "--train_vision"])
@pytest.mark.parametrize("family", FAMILIES)
def test_check(request, capsys, family, flags):
    main(["check", "--model", request.getfixturevalue(family), *flags.split()])
    report = json.loads(capsys.readouterr().out)
    assert report["failed"] == [] and report["device"] != "cpu"


@pytest.mark.parametrize("flags", ["", "--use_peft", "--train_vision"])
def test_graphs_follow_the_updates_and_constraints_hold(tuned, data, tmp_path, flags):
    common = ["--data", str(data / "questions.jsonl"), "--output_dir"]
    flags += " --max_steps 3 --learning_rate 2e-3 --num_generations 8"
    main(["train_grpo", "--model", tuned, *common, str(tmp_path / "grpo"), *flags.split()])
    last = [json.loads(line) for line in (tmp_path / "grpo/metrics.jsonl").read_text().splitlines()][2]
    assert last["kl"] > 0 and last["sampler_gap"] < 0.02
    main(["eval", "--model", str(tmp_path / "grpo"), *common, str(tmp_path / "eval")])
    results = json.loads((tmp_path / "eval/results.json").read_text())
    assert (results["errors"], results["invalid_rate"]) == (0, 0)
