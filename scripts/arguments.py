"""Fill typed dataclasses from a YAML file and from flags, the same way for every command."""

import argparse
import difflib
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any

import yaml

from ..env import EnvConfig
from ..errors import InputError
from ..plugins import load_plugins
from ..policy import saved_agent
from ..settings import field_docs, validated

RECIPES = Path(__file__).parent.parent / "configs"
_MAX_CONFIG_BYTES = 2**20
_BY_TOKENS = "set questions_per_step (GRPO) or dialogues_per_step (SFT); micro-batches are sized by tokens"
_HINTS = {
    "per_device_train_batch_size": _BY_TOKENS,
    "gradient_accumulation_steps": _BY_TOKENS,
    "model_name_or_path": "use model",
    "max_completion_length": "use max_new_tokens",
}


def parse(
    command: str,
    classes: Sequence[type],
    argv: Sequence[str],
    positional: Sequence[str] = (),
    defaults: Callable[[dict[str, Any]], dict[str, Any]] = lambda _: {},
    given: Mapping[str, dict[str, Any]] | None = None,
) -> list[Any]:
    """One instance of each class. Flags override the file, which overrides what `defaults` derives from both, which
    overrides the agent settings that a model carries. `given` has further keys, under the name of their source."""
    known = {field.name: (cls, field) for cls in classes for field in fields(cls)}
    parser = argparse.ArgumentParser(command, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("--config", metavar="FILE", help="A YAML file with any of these keys, or a shipped recipe.")
    wants_help = bool({"-h", "--help"} & set(argv))
    docs = {name: text for cls in classes for name, text in field_docs(cls).items()} if wants_help else {}
    for name, (_, field) in known.items():
        _add_flag(parser, field, name in positional, _help(field, docs.get(name, "")))
    flags, unknown = parser.parse_known_args(argv)
    if unknown:
        raise _unknown_key("the command line", unknown[0].lstrip("-").partition("=")[0], known)

    typed = vars(flags)
    sources = [(path, read_config(path))] if (path := typed.pop("config", None)) else []
    values = {}
    for source, entries in [*sources, *(given or {}).items(), ("the command line", typed)]:
        for key, value in entries.items():
            if key not in known:
                raise _unknown_key(source, key, known)
            values[key] = _convert(source, known[key][1], value)
    if missing := [
        f"--{name}" for name, (_, field) in known.items() if field.default is MISSING and name not in values
    ]:
        raise InputError(f"{command} needs {' and '.join(missing)}")
    load_plugins(values.get("plugins", ()))
    values = defaults(values) | values
    if EnvConfig in classes and "model" in values and not values.get("base_url"):
        values = saved_agent(values["model"], values.get("agent")) | values
    return [cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values}) for cls in classes]


def _add_flag(parser: argparse.ArgumentParser, field: Field[Any], positional: bool, text: str) -> None:
    if positional:
        parser.add_argument(field.name, metavar=field.name.upper(), help=text, nargs="+" if _is_list(field) else None)
        return
    options: dict[str, Any] = {"help": text, "metavar": ""}
    if _is_list(field):
        options |= {"nargs": "*"}
    elif bool in (field.type, *typing.get_args(field.type)):
        options |= {"nargs": "?", "const": "true"}
    parser.add_argument(*dict.fromkeys([f"--{field.name}", f"--{field.name.replace('_', '-')}"]), **options)


def _is_list(field: Field[Any]) -> bool:
    return tuple in map(typing.get_origin, (field.type, *typing.get_args(field.type)))


def find_config(name: str) -> Path:
    """The user's file, or else the shipped one of that name."""
    for path in filter(Path.exists, (Path(name), RECIPES / name.removeprefix("configs/"))):
        return path
    raise InputError(f"cannot read config {name}: there is no such file or shipped recipe; check the path")


def read_config(name: str) -> dict[str, Any]:
    path = find_config(name)
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise InputError(f"{name} is over 1 MiB, too large for a config; give a YAML file of settings")
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"cannot read config {name}: {error}") from error
    except yaml.YAMLError as error:
        remedy = "Write only lines of `key: value`, with a plain space after the colon, not a no-break one."
        raise InputError(f"cannot read config {name}: {error}\n{remedy}") from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{name} must hold lines of `key: value`")
    # Values stay text until their field's type reads them: YAML would take 1e-6 for text, and 007 for a number.
    entries: dict[str, Any] = {}
    for key, node in root.value:
        where, items = f"{name}, line {key.start_mark.line + 1}", node.value if isinstance(node.value, list) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in [key, *items]):
            raise InputError(f"{where}: keys are flat; move the entries under it to the top level")
        if key.value in entries:
            raise InputError(f"{where}: {key.value} is set twice; keep one")
        entries[key.value] = [item.value for item in items] if isinstance(node, yaml.SequenceNode) else node.value
    return entries


def _convert(source: str, field: Field[Any], value: str | list[str]) -> Any:
    if type(None) in typing.get_args(field.type) and value in ("", "~", "null", "None"):
        return None
    if _is_list(field) and isinstance(value, str):
        value = [value] if value else []
    try:
        return validated(field, value)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def _unknown_key(source: str, key: str, known: dict[str, Any]) -> InputError:
    close = difflib.get_close_matches(key.lower(), known, 1)
    remedy = _HINTS.get(key) or (f"did you mean {close[0]}?" if close else "see --help")
    return InputError(f"{source}: unknown key {key!r}; {remedy}")


def _help(field: Field[Any], text: str) -> str:
    default = "" if field.default in (MISSING, None, ()) else f" Default: {field.default}."
    return (text + default).strip().replace("%", "%%")
