"""The embedding store: a frame is encoded once, and nothing that happens to the disk gives a wrong embedding."""

import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import diskcache
import numpy as np
import pytest
import torch
from foveate.engine.loading import load_model
from foveate.engine.vision import disk, fingerprint, store
from foveate.engine.vision.disk import DiskCache
from foveate.env import EnvConfig, Frame, Question, Video, write_video
from foveate.policy import ModelConfig, SamplingConfig, load_policy, roll_out
from foveate.policy.local import LocalPolicy
from foveate.sft.config import SftConfig
from foveate.training.models import TrainingModels
from foveate.video.reader import open_video
from PIL import Image

ENV = EnvConfig(max_turns=1, max_new_tokens=4)
FEATURES = torch.arange(6.0).reshape(2, 3)
LARGE = bytes(2**16)
"""An entry of this size has a file of its own."""


@pytest.fixture
def folder():
    return Path(os.environ["FOVEATE_EMBEDDING_DIR"])


def policy_of(model, env=ENV, **settings):
    return load_policy(ModelConfig(model=str(model), use_cpu=True, **settings), env)


def play(policy, questions):
    """The replies with their log-probabilities, and how many frames the tower encoded."""
    encoded = []
    encode = policy.family.encode
    policy.family.encode = lambda *args: encoded.extend(args[1]) or encode(*args)
    sampling = SamplingConfig(temperature=1, constrain=False)
    completions = [played.turns[0].completion for played in roll_out(policy, questions, sampling)]
    if policy.embedding_store:
        policy.embedding_store.flush()
    return [(each.example.reply, each.logprobs) for each in completions], len(encoded)


def embedding(policy, path):
    frame = Frame(open_video(str(path), "pyav"), 0.0)
    [(_, loaded)] = policy.frame_loader.load([SimpleNamespace(frames=[frame])])
    if policy.embedding_store:
        policy.embedding_store.flush()
    return loaded.features[frame]


def store_warnings(caplog):
    return [record.getMessage() for record in caplog.records if "embedding store" in record.getMessage()]


@pytest.mark.parametrize("family", ["qwen3", "smolvlm"])
def test_a_second_run_decodes_and_encodes_nothing_and_replies_the_same(request, family, questions, monkeypatch):
    model = request.getfixturevalue(family)
    first, encoded = play(policy_of(model), questions[:2])
    assert encoded == 6
    monkeypatch.delattr(Video, "frames_at")
    assert play(policy_of(model), questions[:2]) == (first, 0)


def test_an_embedding_does_not_depend_on_the_run_that_stored_it(qwen, questions, tmp_path):
    play(policy_of(qwen), questions)
    alone, _ = play(policy_of(qwen, embedding_dir=str(tmp_path)), questions[:1])
    assert play(policy_of(qwen), questions[:1]) == (alone, 0)


def test_an_edit_that_keeps_the_size_and_the_mtime_is_noticed_and_a_copy_hits(qwen, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_CLOCK_TICK_S", 0)
    for name, shade in {"dark": 30, "light": 220}.items():
        write_video(tmp_path / f"{name}.mp4", np.full((2, 64, 64, 3), shade, np.uint8), fps=1)
        with open(tmp_path / f"{name}.mp4", "ab") as file:
            padding = 4096 - file.tell()
            file.write(padding.to_bytes(4, "big") + b"free" + bytes(padding - 8))
    video = Path(shutil.copy(tmp_path / "dark.mp4", tmp_path / "video.mp4"))
    policy = policy_of(qwen)
    opened_before = Frame(Video(video), 1.0)
    dark = embedding(policy, video)

    before = video.stat()
    video.write_bytes((tmp_path / "light.mp4").read_bytes())
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (video.stat().st_size, video.stat().st_ino) == (before.st_size, before.st_ino)
    light = embedding(policy_of(qwen, embedding_gb=0), tmp_path / "light.mp4")
    assert not torch.equal(dark, light)
    assert torch.equal(embedding(policy, video), light)
    assert torch.equal(embedding(policy_of(qwen), video), light)
    assert torch.equal(policy.embedding_store.get(Frame(Video(tmp_path / "dark.mp4"), 0)), dark)

    policy.embedding_store.put(opened_before, FEATURES)  # Nobody knows which of the two contents this is of.
    assert policy.embedding_store.get(Frame(Video(video), 1.0)) is None
    assert policy.embedding_store.get(Frame(Video(tmp_path / "dark.mp4"), 1.0)) is None


@pytest.mark.parametrize(("tick_s", "hashes"), [(0, 1), (10**6, 6)])
def test_a_file_is_hashed_once_unless_it_has_only_just_changed(qwen, questions, monkeypatch, tick_s, hashes):
    hashed = []
    hash_file = store._hash_file
    monkeypatch.setattr(store, "_hash_file", lambda path: hashed.append(path) or hash_file(path))
    monkeypatch.setattr(store, "_CLOCK_TICK_S", tick_s)
    for _ in range(2):
        policy = policy_of(qwen)
        for time_s in range(3):
            policy.embedding_store.get(Frame(Video(questions[0].video_path), time_s))
    assert len(hashed) == hashes


def test_the_key_covers_the_frame_the_settings_the_weights_and_the_code(qwen, questions, monkeypatch):
    video = Video(questions[0].video_path)
    frame = Frame(video, 1.0)
    stored = policy_of(qwen).embedding_store
    stored.put(frame, FEATURES)
    assert torch.equal(policy_of(qwen).embedding_store.get(frame), FEATURES)
    for other in (Frame(video, 2.0), Frame(video, 1.0, (0, 0, 32, 32)), Frame(Video(video.path, "decord"), 1.0)):
        assert stored.get(other) is None
    assert policy_of(qwen, bf16=True).embedding_store.get(frame) is None
    assert policy_of(qwen, EnvConfig(max_pixels=56 * 56)).embedding_store.get(frame) is None

    def hits_after(change):
        config = ModelConfig(model=qwen, use_cpu=True)
        network, processor = load_model(config)
        with torch.no_grad():
            change(network, processor)
        return LocalPolicy(network, processor, config, ENV).embedding_store.get(frame) is not None

    assert hits_after(lambda network, _: network.model.language_model.norm.weight.add_(1))
    assert not hits_after(lambda network, _: network.model.visual.blocks[1].attn.qkv.weight[3, 5].add_(1e-6))
    assert not hits_after(lambda network, _: setattr(network.config.vision_config, "window_size", 28))
    assert not hits_after(lambda _, processor: setattr(processor.image_processor, "image_mean", (0, 0, 0)))
    for name, changed in {"version": lambda _: "0", "_source_digest": lambda: "edited"}.items():
        with monkeypatch.context() as patch:
            patch.setattr(fingerprint, name, changed)
            assert policy_of(qwen).embedding_store.get(frame) is None


def test_clips_share_exactly_the_moments_of_the_file_that_they_have_in_common(qwen, questions):
    video = Video(questions[0].video_path)
    stored = policy_of(qwen).embedding_store
    stored.put(Frame(video.clip(0.1, 5), 0.2), FEATURES)
    for same in (Frame(video, 0.3), Frame(video.clip(0.3, 1), 0)):
        assert torch.equal(stored.get(same), FEATURES)
    for other in (Frame(video, 0.2), Frame(video.clip(3, 5), 0.2), Frame(video.clip(0, 0.3), 0.3)):
        assert stored.get(other) is None


def test_a_folders_frames_are_stored_by_their_own_pictures(qwen, tmp_path):
    for name, (colour, size) in {"1.png": ("red", (64, 64)), "2.png": ("blue", (56, 112))}.items():
        Image.new("RGB", size, colour).save(tmp_path / name)
    policy = policy_of(qwen, EnvConfig(agent="uniform", max_new_tokens=2))
    question = Question(id="1", video_path=str(tmp_path), question="q")
    assert play(policy, [question])[1] == 2
    stored, opened_before = policy.embedding_store, Video(tmp_path)
    red, blue = (stored.get(Frame(opened_before, time_s)) for time_s in (0, 1))
    assert red.shape != blue.shape
    assert torch.equal(stored.get(Frame(Video(tmp_path, frame_rate=4), 0.25)), blue)

    Image.new("RGB", (64, 64), "green").save(tmp_path / "1.png")
    stored.put(Frame(opened_before, 0), FEATURES)  # Nobody knows which of the two contents this is of.
    assert stored.get(Frame(Video(tmp_path), 0)) is None
    assert torch.equal(stored.get(Frame(Video(tmp_path), 1)), blue)


def test_every_source_that_the_key_names_exists():
    assert all(list(fingerprint._PACKAGE.glob(pattern)) for pattern in fingerprint._SOURCES)


def test_training_and_its_checkpoints_share_the_store_and_train_vision_bypasses_it(qwen, tuned, questions):
    frame = Frame(Video(questions[0].video_path), 1.0)
    policy_of(qwen, EnvConfig()).embedding_store.put(frame, FEATURES)
    assert policy_of(tuned, EnvConfig()).embedding_store.get(frame) is not None

    def store_in_training(**settings):
        config = ModelConfig(model=qwen, use_cpu=True)
        training = SftConfig(output_dir="", data="", **settings)
        return TrainingModels(*load_model(config), config, ENV, training, with_reference=False).policy.embedding_store

    assert store_in_training().get(frame) is not None
    assert store_in_training(use_peft=True).get(frame) is not None
    assert store_in_training(train_vision=True) is None


def test_a_store_that_is_turned_off_makes_no_folder(qwen, questions, tmp_path):
    _, encoded = play(policy_of(qwen, embedding_gb=0, embedding_dir=str(tmp_path / "off")), questions[:1])
    assert encoded == 3
    assert not (tmp_path / "off").exists()


@pytest.mark.parametrize("fault", ["entries", "database", "not a folder", "full", "nearly full", "locked", "hung"])
def test_a_faulty_store_is_named_once_and_changes_no_reply(fault, qwen, questions, folder, monkeypatch, caplog):
    expected, _ = play(policy_of(qwen, embedding_dir=str(folder / "sound")), questions[:1])
    if fault in ("entries", "locked", "hung"):
        play(policy_of(qwen), questions[:1])
    elif fault == "database":
        (folder / "cache.db").write_bytes(b"not a database" * 100)
    elif fault == "not a folder":
        shutil.rmtree(folder)
        folder.write_text("a file")
    policy = policy_of(qwen)

    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    recovered = threading.Event()
    with closing(sqlite3.connect(folder / "cache.db" if folder.is_dir() else ":memory:")) as database:
        if fault == "entries":
            database.execute("UPDATE Cache SET value = substr(value, 1, 200) WHERE key NOT LIKE 'file%'")
            database.commit()
        elif fault == "full":
            monkeypatch.setattr(diskcache.Disk, "store", refuse)
        elif fault == "nearly full":
            monkeypatch.setattr(disk, "_RESERVED_BYTES", 2**62)
        elif fault == "locked":
            monkeypatch.setattr(disk, "_PATIENCE_S", 0.1)
            database.execute("BEGIN EXCLUSIVE")
        elif fault == "hung":
            monkeypatch.setattr(disk, "_PATIENCE_S", 0.1)
            monkeypatch.setattr(diskcache.Cache, "get", lambda *_: recovered.wait())
        assert play(policy, questions[:1]) == (expected, 3)
    recovered.set()
    [warning] = store_warnings(caplog)
    assert str(folder) in warning
    if fault == "entries":
        assert play(policy_of(qwen), questions[:1]) == (expected, 0)


def test_a_read_only_store_is_named_once(folder, monkeypatch, caplog):
    DiskCache(folder, 2**20).set("key", b"value")
    connect = sqlite3.connect  # Permissions would not stop root.
    monkeypatch.setattr(sqlite3, "connect", lambda path, **how: connect(f"file:{path}?mode=ro", uri=True, **how))
    cache = DiskCache(folder, 2**20)
    cache.set("other", b"value")
    assert cache.get("other") is None
    [warning] = store_warnings(caplog)
    assert "readonly" in warning


def test_an_entry_is_never_unpickled_nor_taken_for_another_keys(folder):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(folder / "unpickled"),)

    cache = DiskCache(folder, 2**20)
    cache.set("one", b"value")
    with diskcache.Cache(folder) as other:
        other["pickle"] = Marker()
        other["two"] = other["one"]
    assert [cache.get(key) for key in ("pickle", "two", "one")] == [None, None, b"value"]
    assert not (folder / "unpickled").exists()


def test_the_oldest_entries_go_when_the_store_is_full(folder):
    cache = DiskCache(folder, 2**21)
    for number in range(100):
        cache.set(str(number), LARGE)
        assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) <= 2**21
    assert cache.get("0") is None
    assert cache.get("99") == LARGE


WRITER = """
import os, runpy, signal, sys, diskcache
from pathlib import Path
cache = runpy.run_path(sys.argv[1])["DiskCache"](Path(sys.argv[2]), 2**24)
cache.set("whole", bytes(2**16))

def cut_short(self, path, *_):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    Path(path).write_bytes(bytes(100))
    os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[3] == "file":
    diskcache.Disk._write = cut_short
else:
    diskcache.Cache._cull = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
cache.set("cut", bytes(2**16))
"""


@pytest.mark.parametrize("moment", ["file", "transaction"])
def test_a_process_killed_in_mid_write_leaves_the_store_usable(folder, moment, caplog):
    cache = DiskCache(folder, 2**24)
    killed = subprocess.run([sys.executable, "-c", WRITER, disk.__file__, str(folder), moment])
    assert killed.returncode == -signal.SIGKILL
    assert cache.get("whole") == LARGE
    assert cache.get("cut") is None
    cache.set("cut", LARGE)
    assert cache.get("cut") == LARGE
    assert not store_warnings(caplog)


SHARER = """
import runpy, sys, threading, diskcache
from pathlib import Path
cache = runpy.run_path(sys.argv[1])["DiskCache"](Path(sys.argv[2]), 2**26)
for number in range(50):
    cache.set(f"{sys.argv[3]} {number}", bytes([number]) * 2**16)
assert cache.works

cache.get.__globals__["_PATIENCE_S"] = 0.1
diskcache.Cache.get = lambda *_: threading.Event().wait()
assert cache.get("any") is None
"""


def test_processes_share_a_store_and_exit_though_its_disk_hangs(folder):
    processes = [subprocess.Popen([sys.executable, "-c", SHARER, disk.__file__, str(folder), name]) for name in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    cache = DiskCache(folder, 2**26)
    assert all(cache.get(f"{name} {number}") == bytes([number]) * 2**16 for name in "abc" for number in range(50))
