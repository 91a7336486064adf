"""Measure the agents' throughput and memory against a mock server. FOLDER takes the videos that are made for it.

PYTHONPATH=tests/support python tests/benchmarks/measure_agents.py throughput FOLDER
PYTHONPATH=tests/support python tests/benchmarks/measure_agents.py memory FOLDER [OBSERVER_MODEL]
"""

import random
import resource
import sys
import time
from pathlib import Path

import numpy as np
from foveate.env import EnvConfig, Question, write_video
from foveate.env.protocol import answer_reply, select_reply
from foveate.policy import ModelConfig, load_policy, roll_out
from servers import calls, says, serving, text_of

SUMMARY = "P: a O: b H: c U: d R: e"


def question(path, number=0):
    return Question(id=str(number), video_path=str(path), question="What?", options=("x", "y"), answer="A")


def throughput(folder):
    """256 questions at concurrency 32, with one request each and with two."""
    write_video(folder / "small.mp4", np.zeros((20, 90, 160, 3), np.uint8), fps=1)
    for turns in (1, 2):
        rng = random.Random(0)
        waits = []

        def reply(body, rng=rng, waits=waits):
            wait = rng.uniform(0.1, 3)
            waits.append(wait)
            time.sleep(wait)
            return says(answer_reply("A") if "must answer" in text_of(body) else select_reply([1], SUMMARY))

        with serving(reply) as server:
            policy = load_policy(ModelConfig(model="m", base_url=server.url), EnvConfig(max_turns=turns))
            start = time.perf_counter()
            played = list(roll_out(policy, [question(folder / "small.mp4", number) for number in range(256)]))
            seconds = time.perf_counter() - start
        ideal = sum(waits) / 32
        right = sum(each.correct for each in played)
        print(f"{len(waits)} requests, {right} right: {seconds:.1f} s, ideal {ideal:.1f} s, {seconds / ideal:.2f}x")


def memory(folder, observer=None):
    """Each tool at its full budget on an hour of 1080p. The observer is the mock, or a local model if one is named."""
    clip = folder / "hour.mp4"
    if not clip.exists():
        write_hour(clip)
    halves = [{"start_s": 100, "end_s": 164}, {"start_s": 3000, "end_s": 3064}]
    script = [
        calls("scan", {"start_s": 0, "end_s": 3600}),
        calls("focus", {"start_s": 1800, "end_s": 1900}),
        calls("stitch", {"segments": halves}),
        says("A"),
    ]
    with serving(*script) as reasoner, serving(says("A wall.")) as eyes:
        config = ModelConfig(model="m", base_url=reasoner.url, observer_base_url=None if observer else eyes.url)
        policy = load_policy(config, EnvConfig(agent="lenswalk", observer=observer or "eyes", max_new_tokens=32))
        print(f"loaded {type(policy.observer).__name__}: {peak_gb():.2f} GB")
        [played] = roll_out(policy, [question(clip)])
    print(f"frames {[len(turn.frame_times_s) for turn in played.turns]}, error {played.error}: {peak_gb():.2f} GB")


def write_hour(path):
    from foveate.scripts.bench.video import FPS, _repeat

    texture = np.random.default_rng(0).integers(0, 256, (136, 244, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    shot = path.with_name("shot.mp4")
    write_video(shot, (texture[:1080, x : x + 1920] for x in range(30)), FPS, crf=35)
    _repeat(shot, path, 3600)


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    name, folder, *options = sys.argv[1:]
    measure = {"throughput": throughput, "memory": memory}[name]
    measure(Path(folder), *options)
