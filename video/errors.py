"""The ways in which reading a video fails."""

import os


class VideoError(Exception):
    """A video cannot be read. The message names the file, the cause and the remedy."""


class DamagedStream(Exception):
    """The file opens, but its frames are missing or broken. `Video` turns this into a `VideoError`."""


def unreadable(path: str | os.PathLike[str], cause: str, remedy: str) -> VideoError:
    return VideoError(f"Cannot read video {os.fspath(path)}: {cause}. {remedy}.")
