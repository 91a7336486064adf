"""The identity of a run: its settings, and digests of what can change while the settings stay the same.

No digest depends on a path, so a project that is moved or copied keeps its identity.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ..env import Question
from ..env.question import LABEL_FIELDS
from .contents import video_hashes, weights_hash
from .folder import WEIGHT_HASHES, saved_identity, without_url_keys
from .migrations import version_1_digests
from .records import Record, digest

_PACKAGES = ("foveate", "torch", "transformers", "peft", "llguidance", "av", "pillow")
_PATHS = ("model", "teacher", "observer", "judge", "data", "videos", "eval_data", "answers_file", "subtitle_dir")
_SERVERS = {
    "model": "base_url",
    "teacher": "teacher_base_url",
    "observer": "observer_base_url",
    "judge": "judge_base_url",
}
_CODE = ("video", "env", "engine", "policy")
"""Prompts, frames and sampling are made in these folders."""


def settings_of(*configs: Any) -> Record:
    """The configs' keys as one flat record, with local paths that hold in any working directory."""
    settings: Record = {}
    plugins = []
    for config in configs:
        if config is not None:
            settings |= asdict(config)
            plugins += [os.path.abspath(path) for path in getattr(config, "plugins", ())]
    settings["plugins"] = list(dict.fromkeys(plugins))
    for key in _PATHS:
        on_a_server = key in _SERVERS and settings.get(_SERVERS[key])
        if settings.get(key) and not on_a_server:
            paths = settings[key]
            settings[key] = _absolute(paths) if isinstance(paths, str) else [_absolute(path) for path in paths]
    return without_url_keys(settings)


def input_hashes(settings: Record, questions: Sequence[Question], replies: Sequence[str] = ()) -> Record:
    """With the settings and the videos, these identify any run. `replies` are those that SFT learns."""
    plugins = [Path(path).read_bytes() for path in settings["plugins"]]
    hashes = _question_hashes(questions) | {"plugins_hash": digest(plugins) if plugins else None}
    if replies:
        hashes["replies_hash"] = digest([list(replies)])
    saved = saved_identity(Path(settings["output_dir"]).expanduser()) if settings.get("output_dir") else None
    return hashes | version_1_digests(saved or {}, questions, replies)


def eval_questions_hash(questions: Sequence[Question]) -> Record:
    """Held-out questions choose the best checkpoint, so they are a part of a training run."""
    hashes = video_hashes(question.video_path for question in questions)
    videos = sorted((question.id, hashes[question.video_path] or "") for question in questions)
    return {"eval_questions_hash": digest([_question_hashes(questions), videos]) if questions else None}


def weight_hashes(settings: Record) -> Record:
    """A score also depends on the weights of the models that took part."""
    hashes = {}
    for key, role in zip(WEIGHT_HASHES, ("model", "observer", "judge")):
        is_local = settings.get(role) and not settings.get(_SERVERS[role])
        hashes[key] = weights_hash(settings[role]) if is_local else None
    return hashes


def code_versions(settings: Record) -> Record:
    """And on the code. Ours is hashed, as an edit does not change its version number."""
    packages = [*_PACKAGES, "decord"] if settings.get("decoder") == "decord" else _PACKAGES
    return {"code_hash": _code_hash()} | {f"{name}_version": package_version(name) for name in packages}


@cache
def package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def _code_hash() -> str:
    root = Path(__file__).parent.parent
    return digest(path.read_bytes() for name in _CODE for path in sorted(root.glob(f"{name}/**/*.py")))


def _question_hashes(questions: Sequence[Question]) -> Record:
    """Covers every field that is set, but no path. The order of the questions does not count."""
    asked = []
    answers = []
    for question in sorted(questions, key=lambda question: question.id):
        facts = {name: value for name, value in vars(question).items() if value and name != "video_path"}
        if question.subtitles:
            facts["subtitles"] = question.subtitles.offset_s
        answers.append([facts.pop(name, None) for name in LABEL_FIELDS])
        asked.append(facts)
    return {"questions_hash": digest([asked]), "answers_hash": digest([answers])}


def _absolute(path: str) -> str:
    """What is no local path, such as a hub name, stays as it is."""
    expanded = os.path.expanduser(path)
    return os.path.abspath(expanded) if os.path.exists(expanded) else path
