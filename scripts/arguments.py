"""Fill typed dataclasses from a YAML file and from flags, the same way for every command."""

import argparse
import difflib
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any

from ..config_files import read_config
from ..env import EnvConfig
from ..errors import InputError
from ..plugins import load_plugins
from ..settings import Settings, field_docs, validated
from ..storage.agent import saved_agent
from ..storage.folder import sticky_settings

_BY_TOKENS = "set questions_per_step (GRPO) or dialogues_per_step (SFT); micro-batches are sized by tokens"
_HINTS = {
    "per_device_train_batch_size": _BY_TOKENS,
    "gradient_accumulation_steps": _BY_TOKENS,
    "model_name_or_path": "use model",
    "max_completion_length": "use max_new_tokens",
}


def parse(
    command: str,
    classes: Sequence[type[Settings]],
    argv: Sequence[str],
    positional: Sequence[str] = (),
    defaults: Callable[[dict[str, Any]], dict[str, Any]] = lambda _: {},
    given: Mapping[str, dict[str, Any]] | None = None,
) -> list[Any]:
    """One instance of each class. A value comes from the first of these that has it:

    1. The flags.
    2. `given`, which has further keys under the name of their source.
    3. The config file.
    4. The run of 0.1.0 that is being resumed or repeated, for the settings whose defaults have changed since.
    5. What `defaults` derives from all those.
    6. The agent settings that the model carries.
    """
    known = {field.name: field for cls in classes for field in fields(cls)}
    flags = _read_flags(command, classes, known, argv, positional)
    config_file = flags.pop("config", None)
    sources = [(config_file, read_config(config_file))] if config_file else []
    sources += [*(given or {}).items(), ("the command line", flags)]
    values = {}
    for source, entries in sources:
        for key, value in entries.items():
            if key not in known:
                raise _unknown_key(source, key, known)
            values[key] = _convert(source, known[key], value)
    missing = [name for name, field in known.items() if field.default is MISSING and name not in values]
    if missing:
        spelled = [name.upper() if name in positional else f"--{name}" for name in missing]
        raise InputError(f"{command} needs {' and '.join(spelled)}")
    load_plugins(values.get("plugins", ()))

    if values.get("output_dir"):
        values = sticky_settings(Path(values["output_dir"]).expanduser()) | values
    if values.get("resume_from_checkpoint"):
        values = sticky_settings(Path(values["resume_from_checkpoint"]).expanduser().parent) | values
    if config_file and Path(config_file).name == "repeat.yaml":
        values = sticky_settings(Path(config_file).parent) | values
    values = defaults(values) | values
    if EnvConfig in classes and "model" in values:
        values = saved_agent(values["model"], values.get("agent"), served=bool(values.get("base_url"))) | values
    return [cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values}) for cls in classes]


def _read_flags(
    command: str,
    classes: Sequence[type[Settings]],
    known: Mapping[str, Field[Any]],
    argv: Sequence[str],
    positional: Sequence[str],
) -> dict[str, Any]:
    """The flags that are given, as text."""
    parser = argparse.ArgumentParser(command, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("--config", metavar="FILE", help="A YAML file with any of these keys, or a shipped recipe.")
    docs = {}
    if "-h" in argv or "--help" in argv:
        docs = {name: text for cls in classes for name, text in field_docs(cls).items()}
    for name, field in known.items():
        _add_flag(parser, field, name in positional, _help(field, docs.get(name, "")))
    flags, unknown = parser.parse_known_args(argv)
    if unknown:
        key = unknown[0].lstrip("-").partition("=")[0]
        raise _unknown_key("the command line", key, known)
    given = vars(flags)
    # A list takes every word after its flag, so in `--videos DIR FILE` it has taken the file too.
    if "data" in positional and "data" not in given and len(given.get("videos", ())) > 1:
        given["videos"], *given["data"] = given["videos"]
    return given


def _add_flag(parser: argparse.ArgumentParser, field: Field[Any], positional: bool, text: str) -> None:
    if positional:
        parser.add_argument(field.name, metavar=field.name.upper(), help=text, nargs="*" if _is_list(field) else None)
        return
    options: dict[str, Any] = {"help": text, "metavar": ""}
    if _is_list(field):
        options |= {"nargs": "*"}
    elif bool in (field.type, *typing.get_args(field.type)):
        options |= {"nargs": "?", "const": "true"}
    parser.add_argument(*dict.fromkeys([f"--{field.name}", f"--{field.name.replace('_', '-')}"]), **options)


def _is_list(field: Field[Any]) -> bool:
    return tuple in map(typing.get_origin, (field.type, *typing.get_args(field.type)))


def _convert(source: str, field: Field[Any], value: str | list[str]) -> Any:
    if type(None) in typing.get_args(field.type) and value in ("", "~", "null", "None"):
        return None
    if _is_list(field) and isinstance(value, str):
        value = [value] if value else []
    try:
        return validated(field, value)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def _unknown_key(source: str, key: str, known: Mapping[str, Any]) -> InputError:
    close = difflib.get_close_matches(key.lower(), known, 1)
    remedy = _HINTS.get(key) or (f"did you mean {close[0]}?" if close else "see --help")
    return InputError(f"{source}: unknown key {key!r}; {remedy}")


def _help(field: Field[Any], text: str) -> str:
    default = "" if field.default in (MISSING, None, ()) else f" Default: {field.default}."
    return (text + default).strip().replace("%", "%%")
