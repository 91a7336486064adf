"""Real signals, sent to real training processes. They are forked from one that has done the imports."""

import multiprocessing
import os
import random
import signal
import time

import pytest
import torch
from foveate.scripts.cli import main
from foveate.storage.records import read_records
from runs import assert_same_run, free_port, logged, tensors

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["foveate.rl.grpo", "foveate.training.loop", "foveate.scripts.train", "deepspeed"])
ZERO = {"ACCELERATE_USE_DEEPSPEED": "true", "ACCELERATE_DEEPSPEED_ZERO_STAGE": "2"}
LAUNCHES = {"alone": (1, {}), "ddp": (2, {}), "zero2": (2, ZERO)}


def rank_main(argv, env):
    os.environ.update(env)
    torch.set_num_threads(1)
    main(argv)


class Job:
    def __init__(self, launch, model, data, out, flags):
        (self.count, self.env) = LAUNCHES[launch]
        self.out = out
        self.ranks = []
        flags += " --use_cpu --learning_rate 1e-3 --questions_per_step 2 --num_generations 3 --max_turns 2"
        self.argv = f"train_grpo --model {model} --data {data}/questions.jsonl --output_dir {out} {flags}".split()

    def __enter__(self):
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(self.count)}
        envs = [self.env | group | {"RANK": str(n), "LOCAL_RANK": str(n)} for n in range(self.count)]
        self.ranks = [FORKS.Process(target=rank_main, args=(self.argv, env if self.count > 1 else {})) for env in envs]
        self.claimed_before = self.claimed_at()
        for rank in self.ranks:
            rank.start()
        return self

    def __exit__(self, *_):
        for rank in self.ranks:
            rank.kill()
        self.exit_codes()

    def exit_codes(self):
        for rank in self.ranks:
            rank.join(600)
        return {rank.exitcode for rank in self.ranks}

    def wait(self, condition):
        while not condition():
            assert all(rank.is_alive() for rank in self.ranks)
            time.sleep(0.002)

    def wait_for_moment(self, step, seconds, files):
        """Some seconds after `step` is saved, or some files into the next save; at the latest, the end of that save."""
        draft = self.out / ".draft"
        self.wait(lambda: self.claimed_at() > self.claimed_before and self.saved() >= step and not draft.exists())
        end = time.monotonic() + seconds
        saved = self.saved()
        written = lambda: sum(len(names) for *_, names in os.walk(draft))  # noqa: E731
        self.wait(lambda: (time.monotonic() > end and written() >= files) or self.saved() > saved)

    def claimed_at(self):
        path = self.out / "launches.json"
        return path.stat().st_mtime_ns if path.exists() else 0

    def saved(self):
        return max((int(path.name.partition("-")[2]) for path in self.out.glob("checkpoint-*")), default=0)

    def finish(self):
        with self:
            assert self.exit_codes() == {0}
        return self.out


def assert_identical(found, expected):
    torch.testing.assert_close(tensors(found), tensors(expected), atol=0, rtol=0)
    for name in ("step", "loss", "reward", "kl", "learning_rate"):
        assert [step.get(name) for step in logged(found)[0]] == [step.get(name) for step in logged(expected)[0]]
    assert logged(found)[1] == logged(expected)[1]
    for name in ("trajectories.jsonl", "best.json"):
        assert (found / name).read_text() == (expected / name).read_text()
    assert {path.name for path in found.iterdir()} == {path.name for path in expected.iterdir()}
    assert any(step["abs_advantage"] for step in logged(found)[0])


@pytest.mark.parametrize(
    ("launch", "kills"), [("alone", 4), *(pytest.param(name, 20, marks=pytest.mark.slow) for name in LAUNCHES)]
)
def test_sigkill_at_random_moments_changes_nothing(launch, kills, tuned, data, tmp_path):
    flags = f"--max_steps {kills + 3} --save_steps 1 --trajectory_steps 2"
    flags += f" --load_best_model_at_end --eval_data {data}/questions.jsonl --eval_steps 3"
    rng = random.Random(0)
    torn = 0
    unbroken = Job(launch, tuned, data, tmp_path / "unbroken", flags).finish()
    step_s = 1 / read_records(unbroken / "metrics.jsonl")[-1]["train_steps_per_second"]
    job = Job(launch, tuned, data, tmp_path / "killed", flags)
    for number in range(kills):
        with job:
            job.wait_for_moment(number, *((0, rng.randint(1, 30)) if number % 2 else (rng.uniform(0, step_s), 0)))
        assert job.exit_codes() <= {-signal.SIGKILL, 1}
        if (job.out / ".draft").exists():
            torn += 1
    print(f"{kills} kills, {torn} within a save, the last after step {job.saved()}")
    assert torn and job.saved()
    assert_identical(job.finish(), unbroken)


@pytest.mark.parametrize("launch", ["alone", pytest.param("zero2", marks=pytest.mark.slow)])
def test_sigterm_on_one_rank_saves_at_the_end_of_the_batch(launch, tuned, data, tmp_path):
    flags = "--max_steps 8 --num_iterations 2 --use_peft"
    with Job(launch, tuned, data, tmp_path / "stopped", flags) as job:
        job.wait((job.out / "metrics.jsonl").exists)
        job.ranks[-1].terminate()
        assert job.exit_codes() == {143}
    assert job.saved() in (2, 4, 6) and not (job.out / "adapter_config.json").exists()
    assert_same_run(job.finish(), Job(launch, tuned, data, tmp_path / "unbroken", flags).finish())
