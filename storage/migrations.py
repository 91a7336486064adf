"""Settings that version 1 of `foveate.json` and `run.json` lacks, with the values that describe what 0.1.0 did."""

from collections.abc import Mapping
from typing import Any

from ..env.template import read_template

SETTINGS_VERSION = 2
"""The version of `foveate.json` and `run.json`."""
VERSION_1_TRAINING = {"constrain": False, "load_best_model_at_end": False}
VERSION_1_GRPO = {"scale_rewards": "group"}


def version_1_agent() -> dict[str, Any]:
    return {"prompts": read_template("v0.1"), "plain_prompt": False, "strict_summary": False, "think_token": True}


def migrate_agent(settings: Mapping[str, Any], version: int) -> dict[str, Any]:
    return version_1_agent() | dict(settings) if version == 1 else dict(settings)


def migrate_run(settings: Mapping[str, Any], version: int) -> dict[str, Any]:
    """The settings of any kind of run. The kind is told by a key that it alone has."""
    migrated = migrate_agent(settings, version)
    if version == 1:
        if "learning_rate" in settings:
            migrated |= VERSION_1_TRAINING
        if "num_generations" in settings:
            migrated |= VERSION_1_GRPO
        if "min_look_share" in settings:
            migrated["guided"] = False
    return migrated
