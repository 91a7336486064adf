"""Users' own Python files, which add entries to `TOOLS`, `MEMORIES`, `READERS` or `REWARDS`."""

import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .errors import InputError

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Plugins:
    """No agent setting, so a checkpoint, which may be a stranger's, names its tools but never code to run."""

    plugins: tuple[str, ...] = ()
    """Python files that define your own tools, memories, readers or rewards. They are run."""

    def __post_init__(self) -> None:
        for name in self.plugins:
            path = Path(name).resolve()
            module = f"foveate_plugin_{path.as_posix().encode().hex()}"
            if not path.is_file() or not (spec := importlib.util.spec_from_file_location(module, path)):
                raise InputError(f"plugins names {name}, which is not a .py file; check the path")
            if module not in sys.modules and spec.loader:
                sys.path.append(str(path.parent))  # For its own imports. Last, so that it hides no library.
                sys.modules[module] = importlib.util.module_from_spec(spec)
                try:
                    spec.loader.exec_module(sys.modules[module])
                except BaseException:
                    del sys.modules[module]
                    raise


def look_up(table: Mapping[str, T], key: str, name: str) -> T:
    """The entry that the setting `key` names."""
    if name not in table:
        known = f"is not among {', '.join(table)}" if table else "is not defined"
        raise InputError(f"{key} names {name!r}, which {known}; if it is your own, give its file with --plugins")
    return table[name]
