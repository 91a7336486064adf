"""What goes wrong in a long run: bad videos, rows and servers, and a disk that is full or takes no file."""

import errno
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import mode
from typing import Literal, TypeVar

from ..env import EnvConfig, Question, VideoError, video_of
from ..errors import InputError
from ..progress import progress
from ..storage.records import Record

T = TypeVar("T")
FaultKind = Literal["video", "row", "server"]

_SAMPLE = 32
"""Videos or dialogues that are tried before a run starts."""
_WINDOW = 64
"""During a run, this many of the latest items show whether their storage or their server is still there."""
_FEWEST = 8
"""Fewer failed items than this never end a run, and nor do those of fewer videos, unless the run has no more."""

_PROBLEMS: dict[FaultKind, str] = {
    "video": "videos tried cannot be used",
    "row": "rows tried cannot be used",
    "server": "questions tried got no reply from the observer or the judge",
}
_REMEDIES: dict[FaultKind, str] = {
    "video": "Check that --videos is the folder that holds them, and that it is mounted and complete.",
    "row": "So many failures point to a setting, and not to the rows.",
    "server": "Check the server at --observer_base_url or --judge_base_url, then run the same command to continue.",
}


@dataclass(frozen=True)
class Fault:
    """Why a question or a dialogue was skipped."""

    kind: FaultKind
    question_id: str
    video_path: str
    error: str

    @classmethod
    def of(cls, question: Question, error: InputError | VideoError) -> "Fault":
        return cls("video" if isinstance(error, VideoError) else "row", question.id, question.video_path, str(error))

    @property
    def message(self) -> str:
        """What is skipped, and why. All the questions about a bad video have the same one."""
        if self.kind == "video":
            return f"a video: {self.error}"
        subject = f"question {self.question_id}"
        if self.kind == "server":
            return f"episodes of {subject}, as a server failed: {self.error}"
        return self.error if self.error.startswith(subject) else f"{subject}: {self.error}"

    @classmethod
    def from_record(cls, record: Record) -> "Fault":
        """A line of `skipped.jsonl`. Those of 0.1.0 are all about videos, and name no question."""
        return cls(record.get("kind", "video"), record.get("question_id", ""), record["video_path"], record["error"])


class FaultWatch:
    """Ends a run in which most items fail. One bad row or one bad video never does, unless there is no other."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self.failed_videos: set[str] = set()
        """A checkpoint keeps these paths."""
        self._videos = {question.video_path for question in questions}
        self._fewest_items = min(len(questions), _FEWEST)
        self._fewest_videos = min(len(self._videos), _FEWEST)
        self._latest: dict[int, Fault | None] = {}

    @property
    def skipped_videos(self) -> int:
        return len(self.failed_videos & self._videos)  # A checkpoint's paths may be from before the project moved.

    def note(self, outcomes: Mapping[int, Fault | None]) -> None:
        """Take the fault, or None, of each item of a step."""
        self.failed_videos |= {fault.video_path for fault in outcomes.values() if fault and fault.kind == "video"}
        earlier = [(item, fault) for item, fault in self._latest.items() if item not in outcomes]
        kept = max(_WINDOW, len(outcomes))
        self._latest = dict([*earlier, *outcomes.items()][-kept:])
        for window in (outcomes, self._latest):  # The run ends if most of this step's items fail, or most recent ones.
            faults = [fault for fault in window.values() if fault]
            if len(faults) > len(window) / 2 and (self._are_widespread(faults) or len(faults) == kept):
                raise _too_many(faults, len(window))

    def _are_widespread(self, faults: Sequence[Fault]) -> bool:
        videos = {fault.video_path for fault in faults}
        return len(faults) >= self._fewest_items and len(videos) >= self._fewest_videos


def sample_of(items: Sequence[T]) -> Sequence[T]:
    """A few items from all over the sequence."""
    return items[:: math.ceil(len(items) / _SAMPLE)]


def require_mostly_readable(questions: Sequence[Question], env: EnvConfig) -> None:
    """Open a sample of the videos. A few failures will be skipped; many mean that a setting is wrong."""
    one_for_each_clip = {(question.video_path, question.clip): question for question in questions}
    sample = sample_of(list(one_for_each_clip.values()))
    faults = []
    for question in progress(sample, "Opening videos", "video"):
        try:
            video_of(question, env.decoder)
        except VideoError as error:
            faults.append(Fault.of(question, error))
    if len(faults) == len(sample) or len(faults) > max(2, len(sample) / 4):
        raise _too_many(faults, len(sample))


def _too_many(faults: Sequence[Fault], tried: int) -> InputError:
    kinds: list[FaultKind] = [fault.kind for fault in faults]
    kind = mode(kinds)
    errors = list(dict.fromkeys(fault.error for fault in faults))
    listing = "".join(f"  {error}\n" for error in errors[:3])
    return InputError(f"{len(faults)} of the {tried} {_PROBLEMS[kind]}, such as:\n{listing}{_REMEDIES[kind]}")


@contextmanager
def disk_advice(folder: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"cannot write to {folder}: {error}. Free some space, and run the same command") from error
