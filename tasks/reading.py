"""Read one file into questions: recognise its layout, map its rows onto our format, and settle its answers."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from ..env import Question
from ..env.answer_key import REPLY, AnswerFormat, consistent_formats
from ..errors import InputError, printable
from ..plugins import look_up
from ..progress import progress
from .benchmarks import BENCHMARKS
from .drafts import Draft, draft_of
from .fields import ANSWER_FIELDS, ID_FIELDS, fields_of, may_bound_the_video
from .files import read_rows
from .layout import Layout, first_fitting
from .nesting import Rows
from .rows import Row, brief, is_filled, located
from .source import Source
from .training_sets import TRAINING_SETS
from .videos import unwrap_media

SubtitleUse = Literal["auto", "with", "without"]

READERS: dict[str, Callable[[Path], Iterable[Mapping[str, Any]]]] = {}
"""Users' own readers, which `reader` names. One takes a file or folder, and yields rows of our own format."""

logger = logging.getLogger(__name__)

_LAYOUTS = (*BENCHMARKS, *TRAINING_SETS)
_ROWS_TO_RECOGNISE = 1000
_MAX_FIELDS_LISTED = 20


class _FileError(InputError):
    """A fault that shows in one row, but that leaving the row out would not mend."""


@dataclass(kw_only=True)
class FileReader:
    """Reads one file, once."""

    source: Source
    name: str
    """What the ids that we make begin with."""
    categories: tuple[tuple[str, str], ...]
    """Added to each question's own."""
    reader: str | None
    answer_format: AnswerFormat
    answers: Mapping[str, Any]
    subtitles: SubtitleUse
    ignore_fields: Collection[str]
    """In snake case."""
    skip_bad_rows: bool

    bad_rows: int = 0
    _layout: Layout | None = None
    _first_error: str = ""
    _place_of_id: dict[str, str] = field(default_factory=dict)
    _repeats: Counter[str] = field(default_factory=Counter)
    _formats: set[tuple[str, ...]] = field(default_factory=set)
    """For each kind of answer in the file, the formats that it fits."""
    _unread: dict[str, None] = field(default_factory=dict)
    _letters_without_options: int = 0

    def read(self) -> list[Question]:
        path = self.source.path
        root = str(self.source.videos)
        drafts: list[Question | Draft] = []
        for place, row in progress(self._recognised_rows(), f"Reading {printable(path.name)}", "row"):
            try:
                for part in self._layout.split(row) if self._layout and self._layout.split else (row,):
                    drafts.append(self._draft(part, place, root, len(drafts) + self.bad_rows + 1))
            except _FileError as error:
                raise InputError(f"{place}: {error}") from error
            except InputError as error:
                self._first_error = self._first_error or f"{place}: {error}"
                self.bad_rows += 1
        self._report(len(drafts))
        formats = consistent_formats(self._formats)
        return [self._settled(each, formats) if isinstance(each, Draft) else each for each in drafts]

    def _recognised_rows(self) -> Rows:
        path = self.source.path
        rows = self._without_ignored(_plugin_rows(path, self.reader) if self.reader else read_rows(path))
        first_rows = list(islice(rows, _ROWS_TO_RECOGNISE))
        if not first_rows:
            raise InputError(f"{path}: holds no questions; check that it is the right file")
        if not self.reader:
            with located(first_rows[0][0]):
                self._layout = first_fitting(_LAYOUTS, [row for _, row in first_rows], self.source)
        return chain(first_rows, rows)

    def _without_ignored(self, rows: Rows) -> Rows:
        ignored = self.ignore_fields
        if not ignored:
            return rows
        return ((place, Row(pair for pair in row.items() if pair[0] not in ignored)) for place, row in rows)

    def _draft(self, row: Row, place: str, root: str, number: int) -> Question | Draft:
        """Return the row's question or, if its answer's meaning depends on the other rows, its draft."""
        layout = self._layout
        row["id"] = row.text(*ID_FIELDS, "_key") or f"{self.name}_{number}"
        unwrap_media(row)
        if layout:
            layout.apply(row, self.source)
        row["id"] = self._unique_id(row.text("id"), place)
        if "subtitle_path" in row:
            row["subtitle_path"] = self._subtitle_path(row)
        if row["id"] in self.answers:
            for name in ANSWER_FIELDS:
                row.pop(name, None)
            row["answer"] = self.answers[row["id"]]
        if self.answer_format != "auto":
            row["answer_format"] = self.answer_format
        self._note_unread(row)

        draft = draft_of(row, root)
        if self.categories:
            draft.values["categories"] = (*draft.values.get("categories", ()), *self.categories)
        if draft.readings:
            self._formats.add(tuple(draft.readings))
        elif draft.values["answer"] in ("A", "B", "C", "D") and row.get("answer_format") == REPLY:
            self._letters_without_options += 1
        return draft.question() if draft.is_settled else draft

    def _unique_id(self, given: str, place: str) -> str:
        name = given
        while name in self._place_of_id:
            if not (self._layout and self._layout.ids_repeat):
                raise InputError(f"id {brief(given)} is also at {self._place_of_id[given]}; make ids unique")
            self._repeats[given] += 1
            name = f"{given}#{self._repeats[given] + 1}"
        self._place_of_id[name] = place
        return name

    def _subtitle_path(self, row: Row) -> str | None:
        name = row.text("subtitle_path").replace("\\", "/")
        by_default = self._layout is None or self._layout.subtitles_by_default
        is_shown = self.subtitles == "with" or (self.subtitles == "auto" and by_default)
        return str(self.source.subtitle(name)) if name and is_shown else None

    def _note_unread(self, row: Row) -> None:
        known = self._layout.known_fields if self._layout else ()
        fields = fields_of(tuple(row))
        for name in fields.lengths:
            if is_filled(row[name]):
                raise _FileError(
                    f"{fields.starts[0]} has no end, and {name} may be the length of the clip or of the whole video. "
                    f"Give the clip's end in seconds as end, or use --ignore_fields {name}"
                )
        for name in fields.unread:
            if name in known or name in self.ignore_fields or not is_filled(row[name]):
                continue
            if may_bound_the_video(name, row[name]):
                raise _FileError(
                    f"{name} is {brief(row[name])}, which may be the part of the video to show, or the part that "
                    "shows the answer. Give it in seconds as clip (or start and end) or as evidence, "
                    f"or use --ignore_fields {name}"
                )
            self._unread[name] = None

    def _settled(self, draft: Draft, formats: set[str]) -> Question:
        try:
            return draft.question(formats)
        except InputError as error:
            raise InputError(f"{self._place_of_id[draft.values['id']]}: {error}") from error

    def _report(self, good_rows: int) -> None:
        path = self.source.path
        if self.bad_rows and not good_rows:
            raise InputError(self._first_error)
        if self.bad_rows:
            share = f"{self.bad_rows} of {self.bad_rows + good_rows} rows"
            if not self.skip_bad_rows:
                raise InputError(f"{self._first_error}\n{share} cannot be read; --skip_bad_rows leaves those out.")
            logger.warning(printable(f"Left out {share}, which cannot be read. The first is {self._first_error}"))
        if self._unread:
            names = " ".join(islice(self._unread, _MAX_FIELDS_LISTED))
            logger.warning(
                printable(
                    f"{path}: these fields are not read, and the model is not shown them: {names}. Text for the model "
                    "belongs in question or hint; --ignore_fields accepts leaving them out"
                )
            )
        if self._letters_without_options:
            count = self._letters_without_options
            logger.warning(printable(f"{path}: {count} answers are a letter, but their questions list no options"))


def _plugin_rows(path: Path, reader: str) -> Iterator[tuple[str, Row]]:
    read = look_up(READERS, "reader", reader)
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    for number, fields in enumerate(read(path), 1):
        place = f"{path}, row {number} of reader {reader}"
        with located(place):
            if not isinstance(fields, Mapping):
                raise InputError(f"got {brief(fields)}; yield a dict with video_path, question, options and answer")
            row = Row.of(fields)
        yield place, row
