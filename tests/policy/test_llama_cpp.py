"""Against a real server. It needs `llama-server` on the PATH, and any small GGUF model in FOVEATE_TEST_GGUF.

The model needs no projector, as no request that is meant to pass holds an image.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.request import urlopen

import pytest
from foveate.env import EnvConfig
from foveate.errors import InputError
from foveate.evaluation import evaluate
from foveate.policy import ModelConfig, SamplingConfig, load_policy, roll_out

MODEL = os.environ.get("FOVEATE_TEST_GGUF")
KEY = "made-up-key-0123456789"
BLIND = EnvConfig(agent="blind")
pytestmark = pytest.mark.skipif(
    not (MODEL and shutil.which("llama-server")), reason="needs llama-server, and a model in FOVEATE_TEST_GGUF"
)


@contextmanager
def llama_server():
    """Its own default is a top_k of 1, as in Qwen's checkpoints."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --api-key {KEY} --top-k 1 --ctx-size 4096 --parallel 1 --threads 1"
    with subprocess.Popen(["llama-server", "--model", MODEL, *flags.split()], stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                assert process.poll() is None, "llama-server did not start"
                time.sleep(0.1)
            yield process, f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def is_ready(port):
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
        return True
    return False


@pytest.fixture(scope="module")
def url():
    with llama_server() as (_, url):
        yield url


@pytest.fixture(autouse=True)
def its_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def policy_at(url, env):
    return load_policy(ModelConfig(model="m", base_url=url, max_retries=0, concurrency=1), env)


def many(question):
    return [replace(question, id=str(number)) for number in range(30)]


@pytest.mark.parametrize("agent", ["blind", "lenswalk"])
def test_it_is_held_to_the_grammar(url, questions, tmp_path, agent):
    env = EnvConfig(agent=agent, max_turns=1, max_new_tokens=112)
    results = evaluate(policy_at(url, env), questions[:2], tmp_path)
    assert (results["server"]["held_to_grammar"], results["invalid_rate"], results["errors"]) == (1, 0, 0)


def test_its_own_top_k_does_not_make_all_samples_alike(url, questions):
    played = roll_out(policy_at(url, BLIND), questions[:1], SamplingConfig(temperature=5), episodes=8)
    assert len({trajectory.answer for trajectory in played}) > 1


def test_a_model_that_takes_no_images_stops_the_run(url, questions):
    with pytest.raises(InputError, match=r"in a row failed.*image"):
        list(roll_out(policy_at(url, EnvConfig(agent="uniform")), many(questions[0])))


def test_a_wrong_key_stops_the_run(url, questions, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    with pytest.raises(InputError, match="set OPENAI_API_KEY"):
        list(roll_out(policy_at(url, BLIND), questions))


def test_its_death_stops_the_run(questions):
    with llama_server() as (process, url):
        played = roll_out(policy_at(url, BLIND), many(questions[0]))
        assert next(played).answer
        process.kill()
        with pytest.raises(InputError, match=r"in a row failed.*Connection error"):
            list(played)
