"""Find the pictures that make up a folder of frames."""

import os
import re
from collections.abc import Iterator

PICTURE_SUFFIXES = (".avif", ".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_DECIMAL = re.compile(r"[0-9]+\.[0-9]+")
_DIGITS = re.compile(r"([0-9]+)")


def is_video(path: str | os.PathLike[str]) -> bool:
    """Whether the path names a file, or a folder that holds a picture. No file is opened."""
    if os.path.isfile(path):
        return True
    try:
        return any(_unordered_names(path))
    except (OSError, ValueError):
        return False


def picture_names(folder: str | os.PathLike[str]) -> list[str]:
    """Return the names of the folder's frames in the order in which they are shown, where 2.jpg precedes 10.jpg."""
    return sorted(_unordered_names(folder), key=_natural_order)


def _unordered_names(folder: str | os.PathLike[str]) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            # Hidden files include the `._0001.jpg` that macOS leaves beside each picture in an archive.
            if entry.name.lower().endswith(PICTURE_SUFFIXES) and not entry.name.startswith("."):
                yield entry.name


def _natural_order(name: str) -> tuple[list[str | float], str]:
    stem, _ = os.path.splitext(name)
    if _DECIMAL.fullmatch(stem):  # A time in seconds, where 0.25 precedes 0.5.
        return ["", float(stem), ""], name
    # The split puts text at the even positions and digits at the odd ones.
    pieces = _DIGITS.split(stem.casefold())
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name
