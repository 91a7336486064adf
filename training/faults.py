"""What goes wrong in a long run: unreadable videos, no memory, a full disk, preemption."""

import errno
import math
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..env import EnvConfig, VideoError
from ..errors import InputError
from ..video.reader import open_video

_SAMPLE = 32
"""Videos opened before a run starts."""
_WINDOW = 64
"""During a run, this many of the latest videos show whether their storage is still there."""
_FEWEST = 8
"""Fewer failures than this never end a run, unless it has fewer videos."""


def require_mostly_readable(paths: Sequence[str], env: EnvConfig) -> None:
    """Open a sample of the videos. A few failures will be skipped; many mean that a setting is wrong."""
    distinct = list(dict.fromkeys(paths))
    sample = distinct[:: math.ceil(len(distinct) / _SAMPLE)]
    errors = []
    for path in sample:
        try:
            open_video(path, env.decoder)
        except VideoError as error:
            errors.append(str(error))
    if len(errors) == len(sample) or len(errors) > max(2, len(sample) / 4):
        raise VideoWatch.too_many(errors, len(sample))


class VideoWatch:
    """Knows which videos have failed, and ends a run in which most of them do."""

    problem = "videos tried are missing or unreadable"
    remedy = "Check that --videos is the folder that holds them, and that it is mounted and complete."

    def __init__(self, videos: int) -> None:
        self.fewest = min(videos, _FEWEST)
        self.failed: set[str] = set()
        self._latest: dict[str, str | None] = {}

    def note(self, outcomes: Mapping[str, str | None]) -> dict[str, str]:
        """Take the error, or None, of each video of a step, and return the errors of videos that are new."""
        earlier = [(path, error) for path, error in self._latest.items() if path not in outcomes]
        kept = max(_WINDOW, len(outcomes))
        self._latest = dict([*earlier, *outcomes.items()][-kept:])
        for window in (outcomes, self._latest):  # The run ends if most of this step's videos fail, or most recent ones.
            errors = [error for error in window.values() if error]
            if len(errors) >= self.fewest and len(errors) > len(window) / 2:
                raise self.too_many(errors, len(window))
        new = {path: error for path, error in outcomes.items() if error and path not in self.failed}
        self.failed |= new.keys()
        return new

    @classmethod
    def too_many(cls, errors: list[str], tried: int) -> InputError:
        listing = "".join(f"  {error}\n" for error in errors[:3])
        return InputError(f"{len(errors)} of the {tried} {cls.problem}, such as:\n{listing}{cls.remedy}")


class ServerWatch(VideoWatch):
    """The same for the questions on which the observer's or the judge's server has failed."""

    problem = "questions tried got no reply from the observer or the judge"
    remedy = "Check the server at --observer_base_url or --judge_base_url, then run the same command to continue."


@contextmanager
def disk_advice(folder: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"cannot write to {folder}: {error}. Free some space, and run the same command") from error


@contextmanager
def catching_sigterm(received: threading.Event) -> Iterator[None]:
    """SIGTERM only sets `received`, so that the step can end and be saved."""
    if threading.current_thread() is not threading.main_thread():  # No other thread may handle signals.
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
