"""Find the pictures that make up a folder of frames."""

import os
import re
from collections.abc import Iterator

from .errors import unreadable
from .version import FileVersion, file_version

PICTURE_SUFFIXES = (
    ".avif",
    ".bmp",
    ".heic",
    ".heif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
"""HEIC is listed so that it is refused. FFmpeg would open it as a video, and show one tile of the picture."""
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
    """Return the names of the folder's pictures in the order in which they are shown, where 2.jpg precedes 10.jpg."""
    return sorted(_unordered_names(folder), key=lambda name: (_pieces(name), name))


def frame_names(folder: str | os.PathLike[str]) -> list[str]:
    """Return `picture_names`, or raise `VideoError` unless those are the frames of one video."""
    try:
        names = picture_names(folder)
    except OSError as error:
        raise unreadable(folder, error.strerror or str(error), "Check the folder and its permissions") from error
    if not names:
        raise unreadable(folder, "it is a folder with no pictures", "Give a video file, or a folder of frames")
    name_of_numbers: dict[tuple[str | float, ...], str] = {}
    for name in names:
        numbers = tuple(_pieces(name)[1::2])
        if numbers and numbers in name_of_numbers:
            cause = f"{name_of_numbers[numbers]} and {name} have one number, so it holds several series of pictures"
            raise unreadable(folder, cause, "Keep only the frames of one video in a folder")
        name_of_numbers[numbers] = name
    if () in name_of_numbers and len(name_of_numbers) > 1:
        cause = f"{name_of_numbers[()]} has no number, so it has no place among the numbered frames"
        raise unreadable(folder, cause, "Keep only the frames of one video in a folder")
    return names


def video_version(path: str | os.PathLike[str]) -> FileVersion | None:
    """Return a file's version, or one for a folder that changes with any of its pictures. None if there is neither."""
    version = file_version(path)
    if version is None or not os.path.isdir(path):
        return version
    try:
        pictures = [file_version(os.path.join(path, name)) for name in _unordered_names(path)]
    except OSError:
        return None
    versions = [version, *filter(None, pictures)]
    return version._replace(
        size=sum(each.size for each in versions),
        modified_ns=max(each.modified_ns for each in versions),
        changed_ns=max(each.changed_ns for each in versions),
    )


def _unordered_names(folder: str | os.PathLike[str]) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            # Hidden files include the `._0001.jpg` that macOS leaves beside each picture in an archive.
            if entry.name.lower().endswith(PICTURE_SUFFIXES) and not entry.name.startswith("."):
                yield entry.name


def _pieces(name: str) -> list[str | float]:
    """Split a name, less its suffix, into text at the even positions and numbers at the odd ones."""
    stem, _ = os.path.splitext(name)
    if _DECIMAL.fullmatch(stem):  # A time in seconds, where 0.25 precedes 0.5.
        return ["", float(stem), ""]
    pieces = _DIGITS.split(stem.casefold())
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]
