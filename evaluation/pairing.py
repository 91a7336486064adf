"""Find the questions of two evaluations that are the same in all but who answered them."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from ..env.question import LABEL_FIELDS
from ..errors import InputError
from ..progress import progress
from ..storage.contents import video_hashes
from ..storage.records import Record
from .changes import changed_fields, contents
from .stored import read_evaluation, used_files

Change = Literal["question", "label", "video", "subtitles", "judge", "verdict"]
"""What differs between two runs' episodes of a question. A verdict differs if one answer was both right and wrong."""

_SHOWN_BY_SETTING = {"subtitles": ("subtitles", "subtitle_offset_s"), "hints": ("hint",)}
"""Comparing runs with and without these is an experiment of its own, and no change of the questions."""
_FOOTAGE = ("clip", "frame_rate", "usable_duration_s", "evidence", "evidence_clock", *_SHOWN_BY_SETTING["subtitles"])
"""What goes with the video where videos are swapped. That too is an experiment."""
_LENGTH_TOLERANCE_S = 1


@dataclass(frozen=True)
class Run:
    folder: Path
    results: Record
    records: dict[str, Record]
    """Those of the labelled questions, by id."""
    files: dict[str, Record]
    """The digests of each question's video and subtitles. A video's is None if it is not known."""
    recorded_videos: bool

    @classmethod
    def read(cls, folder: Path) -> "Run":
        results, records = read_evaluation(folder)
        if results is None:
            raise InputError(
                f"{folder} holds no finished evaluation; give an output_dir of `foveate eval`, or finish it"
            )
        labelled = {record["question"]["id"]: record for record in records if record["question"]["answer"] is not None}
        recorded = used_files(folder)
        # Neither 0.1.0 nor a failed episode recorded the video, so the file that is there now stands in.
        paths = {name: record["question"]["video_path"] for name, record in labelled.items() if name not in recorded}
        hashes = video_hashes(paths.values())
        files = recorded | {name: {"video": hashes[path]} for name, path in paths.items()}
        return cls(folder, results, labelled, files, recorded_videos=bool(recorded))

    @property
    def judge(self) -> str | None:
        return self.results["inputs"].get("judge_hash") or self.results["config"].get("judge")

    def video_name(self, name: str) -> str:
        return PurePath(self.records[name]["question"]["video_path"]).name


class Pairing:
    """The first run's questions, as another run has them."""

    def __init__(self, first: Run, other: Run) -> None:
        self._first = first
        self._other = other
        self._ignored = {"benchmark", "categories"}
        self._one_is_swapped = first.results.get("swapped", False) != other.results.get("swapped", False)
        if self._one_is_swapped:
            self._ignored.update(_FOOTAGE)
        self.settings = []
        """The settings by which the runs show the same question differently."""
        for key, fields in _SHOWN_BY_SETTING.items():
            settings = [run.results["config"].get(key) for run in (first, other)]
            if None not in settings and settings[0] != settings[1]:
                self.settings.append(key)
                self._ignored.update(fields)
        self.pairs: dict[str, str] = {}
        """The other run's id for each of the first run's."""
        self.changes: dict[str, Change] = {}
        """Why a question that both runs have under one id is not the same."""
        self._pair_by_id()
        self._pair_by_contents()

    def _pair_by_id(self) -> None:
        for name in progress(self._first.records, "Pairing", "question"):
            if name in self._other.records:
                change = self._change(name, name)
                if change:
                    self.changes[name] = change
                else:
                    self.pairs[name] = name

    def _pair_by_contents(self) -> None:
        """Rows without ids are numbered, so their ids change when their file is renamed or sorted."""
        taken = set(self.pairs.values())
        spare: dict[str, list[str]] = defaultdict(list)
        for name in reversed(self._other.records):
            if name not in taken:
                spare[self._key(self._other, name)].append(name)
        for name in self._first.records:
            candidates = None if name in self.pairs else spare.get(self._key(self._first, name))
            if candidates and not self._change(name, candidates[-1]):
                self.pairs[name] = candidates.pop()
                self.changes.pop(name, None)

    def _key(self, run: Run, name: str) -> str:
        video = run.files[name]["video"] or run.video_name(name)
        return json.dumps([self._contents(run.records[name]), video], sort_keys=True)

    def _contents(self, record: Record) -> Record:
        question = record["question"]
        # Evidence is a label only where the answer is a span of time, and not where it is an option.
        ignored = self._ignored | {"evidence"} if question["options"] else self._ignored
        return {name: value for name, value in contents(question).items() if name not in ignored}

    def _change(self, name: str, other_name: str) -> Change | None:
        first = self._first.records[name]
        other = self._other.records[other_name]
        fields = changed_fields(self._contents(first), self._contents(other))
        if fields:
            return "label" if set(fields) <= set(LABEL_FIELDS) else "question"
        if not (self._one_is_swapped or self._same_video(name, other_name)):
            return "video"
        if not (self._one_is_swapped or self._same_subtitles(name, other_name)):
            return "subtitles"
        if not first["question"]["options"] and self._first.judge != self._other.judge:
            return "judge"
        if first["answer"] == other["answer"] and first["correct"] != other["correct"]:
            return "verdict"
        return None

    def _same_subtitles(self, name: str, other_name: str) -> bool:
        hashes = [self._first.files[name].get("subtitles"), self._other.files[other_name].get("subtitles")]
        return not all(hashes) or hashes[0] == hashes[1]

    def _same_video(self, name: str, other_name: str) -> bool:
        lengths = [self._first.records[name].get("duration_s"), self._other.records[other_name].get("duration_s")]
        if lengths[0] and lengths[1] and abs(lengths[0] - lengths[1]) > _LENGTH_TOLERANCE_S:
            return False
        hashes = [self._first.files[name]["video"], self._other.files[other_name]["video"]]
        if all(hashes):
            return hashes[0] == hashes[1]
        return self._first.video_name(name) == self._other.video_name(other_name)
