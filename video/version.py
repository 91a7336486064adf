"""Tell that a file has changed, without reading it."""

import os
from typing import NamedTuple


class FileVersion(NamedTuple):
    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    """The system sets this at every write. Unlike the time of modification, no program can set it back."""


def file_version(path: str | os.PathLike[str]) -> FileVersion | None:
    """None if the file cannot be reached."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return FileVersion(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
