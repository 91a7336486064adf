"""Each benchmark's rows, recognised by their fields and mapped onto our own record.

A mapper returns only the fields that differ from ours; the row's other fields are read as in any question file.
"""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from ..env.question import letters_of
from ..errors import InputError
from ..video.subtitles import CLOCK, clock_seconds
from .options import given_options
from .rows import Row, as_nested, brief
from .source import Source

Fields = dict[str, Any]
Mapper = Callable[[Row, Source], Fields]

logger = logging.getLogger(__name__)

_NEXT_GROUPS = {"C": "causal", "T": "temporal", "D": "descriptive"}
# Each of Video-MMMU's disciplines has a folder of videos. Its subjects are separated by spaces here.
_MMMU_SUBJECTS = {
    "Art": "Art Art_Theory Design Music",
    "Business": "Accounting Economics Finance Manage Marketing",
    "Engineering": "Agriculture Architecture_and_Engineering Computer_Science Electronics Energy_and_Power Materials "
    "Mechanical_Engineering",
    "Humanities": "History Literature Psychology Sociology",
    "Medicine": "Basic_Medical_Science Clinical_Medicine Diagnostics_and_Laboratory_Medicine Pharmacy Public_Health",
    "Science": "Biology Chemistry Geography Math Physics",
}
_MMMU_TRACK = re.compile("perception|comprehension|adaptation")
# MLVU keeps the videos of each task in a folder of their own.
_MLVU_FOLDERS = {
    "plotQA": "1_plotQA",
    "findNeedle": "2_needle",
    "needle": "2_needle",
    "ego": "3_ego",
    "count": "4_count",
    "order": "5_order",
    "anomaly_reco": "6_anomaly_reco",
    "topic_reasoning": "7_topic_reasoning",
    "subPlot": "8_sub_scene",
    "summary": "9_summary",
}


def _pick(row: Row, *names: str) -> Fields:
    return {name: row.get(name) for name in names}


def _nested_get(value: Any, *keys: str) -> Any:
    """Follow `keys` down through nested dicts. Return None where the path ends early."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _numbered_options(row: Row, prefix: str) -> list[str] | None:
    """Read columns such as a0, a1, … These benchmarks fill them all, so a blank last one is an option, not padding."""
    names = [f"{prefix}{index}" for index in range(26)]
    options = [row.text(name) for name in names if name in row]
    return options or None


def _next_id(row: Row, *names: str) -> str:
    """Read one of NExT-QA's numeric ids, which a spreadsheet may have turned into 123.0, 1,234 or 1.2E+9."""
    text = row.required(*names).removesuffix(".0")
    if re.fullmatch(r"[\d\s.,'E+]+", text) and not re.fullmatch("[0-9]+", text):
        raise InputError(f"{names[0]} {brief(text)} is an id that was formatted as a number; save the column as text")
    return text


def _next_fields(row: Row, source: Source) -> Fields:
    """Return the fields that NExT-QA, its open-ended form and NExT-GQA have in common."""
    video = _next_id(row, "video", "video_id")
    question_type = row.required("type").upper()
    if question_type == "TP":
        question_type = "TN"  # The official scorer counts "previous" and "next" questions as one type.
    path_in_vidor = source.companion("map_vid_vidorID.json").get(video, video)
    return {
        "id": f"{video}_{_next_id(row, 'qid')}",
        "video_path": source.video([f"{video}.mp4", f"{path_in_vidor}.mp4"], "NExTVideo", "videos"),
        "categories": {"group": _NEXT_GROUPS.get(question_type[0]), "type": question_type},
    }


def _nextqa(row: Row, source: Source) -> Fields:
    return _next_fields(row, source) | {"options": _numbered_options(row, "a"), "answer_format": "index0"}


def _nextqa_open(row: Row, source: Source) -> Fields:
    split = source.path.stem.split("-")[0]
    references = source.companion(f"add_reference_answer_{split}.json")
    second_answer = _nested_get(references, row.text("video"), row.text("qid"))
    return _next_fields(row, source) | {"other_answers": second_answer, "question_type": "open-ended"}


def _nextgqa(row: Row, source: Source) -> Fields:
    groundings = source.companion(f"gsub_{source.path.stem}.json")
    spans = _nested_get(groundings, row.text("video_id"), "location", row.text("qid"))
    return _next_fields(row, source) | {
        "options": _numbered_options(row, "a"),
        "answer_format": "text",
        "evidence": spans,
    }


def _egoschema(row: Row, source: Source) -> Fields:
    uid = row.required("q_uid", "video_idx")
    answer = row.text("answer") or source.companion("subset_answers.json").get(uid)
    return {
        "id": uid,
        "video_path": source.video([f"{uid}.mp4"], "videos"),
        "options": _numbered_options(row, "option_"),
        "answer": answer,
        "answer_format": "index0",
        "categories": {"split": "hidden" if answer is None else "public"},
    }


def _videoespresso(row: Row, source: Source) -> Fields:
    path = row.required("video_path")
    return {
        "video_path": source.video([path, path.removeprefix("all_video/")], "all_video"),
        "hint": row.get("evidence") if source.hints else None,
        "evidence": None,
        "categories": _pick(row, "task"),
    }


def _videomme(row: Row, source: Source) -> Fields:
    name = row.required("videoid", "video_id")
    subtitles = source.subtitle(f"{name}.srt")
    return {
        "id": row.required("question_id"),
        "video_path": source.video([f"{name}.{suffix}" for suffix in ("mp4", "MP4", "mkv")], "data"),
        "answer_format": "letter",
        "subtitle_path": str(subtitles) if os.path.isfile(subtitles) else None,
        "categories": _pick(row, "duration", "domain", "sub_category", "task_type"),
    }


def _longvideobench(row: Row, source: Source) -> Fields:
    options = given_options(row)
    if "candidates" not in row:
        # Where each option has a column, the unused columns are filled with N/A.
        while options and options[-1] == "N/A":
            options.pop()
    is_hidden = row.text("correct_choice") == "-1"
    return {
        "video_path": source.video([row.required("video_path")], "videos"),
        "options": options,
        "correct_choice": None if is_hidden else row.get("correct_choice"),
        "answer_format": "index0",
        "subtitle_offset_s": row.seconds("starting_timestamp_for_subtitles"),
        "usable_duration_s": row.seconds("duration"),
        "categories": _pick(row, "duration_group", "question_category", "level"),
    }


def _lvbench(row: Row, source: Source) -> Fields:
    spans = re.findall(rf"({CLOCK})\s*-\s*({CLOCK})", row.text("time_reference"))
    video_name = row.text("video_path") or f"{row.required('key')}.mp4"
    return {
        "id": row.required("uid"),
        "video_path": source.video([video_name], "videos"),
        "answer_format": "letter",
        "evidence": [[clock_seconds(start), clock_seconds(end)] for start, end in spans],
        "categories": _pick(row, "question_type"),
    }


def _mmvu(row: Row, source: Source) -> Fields:
    # MMVU gives a URL, whose last two parts are the video's folder and file name.
    url_parts = PurePosixPath(unquote(row.required("video_path", "video"))).parts
    subject = _nested_get(as_nested(row.get("metadata")), "subject")
    return {
        "video_path": source.video(["/".join(url_parts[-2:])], "videos"),
        "answer_format": "letter",
        "categories": {"question_type": row.get("question_type"), "subject": subject},
    }


def _videommmu(row: Row, source: Source) -> Fields:
    name = row.required("id")
    answer = row.text("answer")
    track = _mmmu_track(row, source)
    discipline = _mmmu_discipline(name)
    is_open = not given_options(row)
    # One open answer is a list of spellings whose last quote is missing.
    spellings = re.findall(r"'([^',\]]+)", answer) if is_open and answer.startswith("['") else []
    return {
        "id": f"{track}_{name}",
        "video_path": source.video([os.path.join(discipline, f"{name}.mp4"), f"{name}.mp4"], "videos"),
        "question_type": "open-ended" if is_open else None,
        "answer": spellings[0] if spellings else answer,
        "other_answers": spellings[1:],
        "answer_format": "letter",
        "hint": "The question's image is at the end of the video." if track == "adaptation" else None,
        "categories": {"track": track, "discipline": discipline},
    }


def _mmmu_track(row: Row, source: Source) -> str:
    """Find the track in the name of the folder, the file, or the key that the row is under. The last of these wins."""
    names = f"{source.path.parent.name} {source.path.name} {row.get('_group')}"
    tracks = _MMMU_TRACK.findall(names.lower())
    if not tracks:
        raise InputError("the track is unknown; name the file or its folder perception, comprehension or adaptation")
    return tracks[-1]


def _mmmu_discipline(question_id: str) -> str:
    """Find the discipline from an id such as validation_Art_Theory_3, which is a split, a subject and a number."""
    subject = "_".join(question_id.split("_")[1:-1])
    for discipline, subjects in _MMMU_SUBJECTS.items():
        if subject in subjects.split():
            return discipline
    return ""


def _mlvu(row: Row, source: Source) -> Fields:
    task = row.required("question_type", "task_type")
    name = row.required("video", "video_name")
    folder = _MLVU_FOLDERS.get(task, source.path.stem)
    fields = {"video_path": source.video([f"{folder}/{name}", name], "video", "../video"), "categories": {"task": task}}
    options = given_options(row)
    # The files that have `video_name` give an answer's letter, and the others give its text.
    if "video_name" in row or not options or row.get("answer") is None:
        return fields | {"answer_format": "letter"}
    right_letters = letters_of(row.text("answer"), options)
    if not right_letters:
        logger.warning("%s: the answer to %s is not among its options, so it counts as wrong", source.path, row["id"])
    answer = right_letters[0] if right_letters else None
    return fields | {"verbatim": True, "answer": answer, "other_answers": right_letters[1:]}


@dataclass(frozen=True)
class _Signature:
    """How one layout of a benchmark's files is recognised. Field names are separated by spaces."""

    benchmark: str
    mapper: Mapper
    has: str
    lacks: str = ""
    question_type: str | None = None
    """The question_type that the first row must have, where the fields alone say too little."""

    def fits(self, fields: set[str], first_row: Row) -> bool:
        if self.question_type is not None and first_row.get("question_type") != self.question_type:
            return False
        return fields.issuperset(self.has.split()) and fields.isdisjoint(self.lacks.split())


_SIGNATURES = (
    _Signature("nextgqa", _nextgqa, has="video_id qid type a0"),
    _Signature("nextqa", _nextqa, has="video qid type a0"),
    _Signature("nextqa_oe", _nextqa_open, has="video qid type frame_count"),
    _Signature("egoschema", _egoschema, has="q_uid"),
    _Signature("egoschema", _egoschema, has="question_idx video_idx"),
    _Signature("videomme", _videomme, has="video_id question_id sub_category task_type"),
    _Signature("longvideobench", _longvideobench, has="video_path duration_group question_category"),
    _Signature("lvbench", _lvbench, has="uid key question_type"),
    _Signature("lvbench", _lvbench, has="uid video_path time_reference"),
    _Signature("mmvu", _mmvu, has="youtube_url choices question_type"),
    _Signature("videommmu", _videommmu, has="link_selected"),
    _Signature("mlvu", _mlvu, has="video duration question_type candidates"),
    _Signature("mlvu", _mlvu, has="video duration", question_type="subPlot"),
    _Signature("mlvu", _mlvu, has="video duration", lacks="id options", question_type="summary"),
    _Signature("mlvu", _mlvu, has="video_name task_type candidates"),
    _Signature("videoespresso", _videoespresso, has="video_path task correct_answer"),
    _Signature("videoespresso", _videoespresso, has="video_path task answer", lacks="id options choices a"),
)
"""The first signature that fits a file decides its benchmark."""


def recognise(rows: Sequence[Row]) -> tuple[str, Mapper] | None:
    """Return the name and the mapper of the benchmark whose files have these rows' fields."""
    fields = {name for row in rows for name in row}
    for signature in _SIGNATURES:
        if signature.fits(fields, rows[0]):
            return signature.benchmark, signature.mapper
    return None
