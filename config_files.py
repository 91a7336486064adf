"""Read YAML files of settings: a user's own, or those that ship in `configs/`."""

from pathlib import Path
from typing import Any

import yaml

from .errors import InputError

RECIPES = Path(__file__).parent / "configs"
_MAX_BYTES = 2**20


def find_config(name: str) -> Path:
    """The user's file, or else the shipped one of that name."""
    for path in (Path(name), RECIPES / name.removeprefix("configs/")):
        if path.exists():
            return path
    raise InputError(f"cannot read config {name}: there is no such file or shipped recipe; check the path")


def read_config(name: str) -> dict[str, Any]:
    """Values stay text until their field's type reads them: YAML would take 1e-6 for text, and 007 for a number."""
    path = find_config(name)
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{name} is over 1 MiB, too large for a config; give a YAML file of settings")
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"cannot read config {name}: {error}") from error
    except yaml.YAMLError as error:
        remedy = "Write only lines of `key: value`, with a plain space after the colon, not a no-break one."
        raise InputError(f"cannot read config {name}: {error}\n{remedy}") from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{name} must hold lines of `key: value`")
    return _entries(root, name, nested_key="prompts")


def _entries(mapping: yaml.MappingNode, name: str, nested_key: str | None) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, node in mapping.value:
        where = f"{name}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{where}: a key must be a plain name")
        if key.value in entries:
            raise InputError(f"{where}: {key.value} is set twice; keep one")
        if isinstance(node, yaml.ScalarNode):
            entries[key.value] = node.value
        elif isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
            entries[key.value] = [item.value for item in node.value]
        elif isinstance(node, yaml.MappingNode) and key.value == nested_key:
            entries[key.value] = _entries(node, name, nested_key=None)
        else:
            raise InputError(f"{where}: keys are flat; move the entries under it to the top level")
    return entries
