"""Each benchmark's rows, recognised by their fields and mapped onto our own record.

A mapping returns only the fields that differ from ours; the row's other fields are read as in any question file.
"""

import logging
import os
import re
from collections.abc import Callable, Sequence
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


def _next_id(row: Row, *names: str) -> str:
    text = row.required(*names).removesuffix(".0")
    if re.fullmatch(r"[\d\s.,'E+]+", text) and not re.fullmatch("[0-9]+", text):
        raise InputError(f"{names[0]} {brief(text)} is an id that was formatted as a number; save the column as text")
    return text


def _next(row: Row, source: Source) -> Fields:
    video, kind = _next_id(row, "video", "video_id"), row.required("type").upper()
    nested = source.companion("map_vid_vidorID.json").get(video, video)
    return {
        "id": f"{video}_{_next_id(row, 'qid')}",
        "video_path": source.video([f"{video}.mp4", f"{nested}.mp4"], "NExTVideo", "videos"),
        "categories": {"group": _NEXT_GROUPS.get(kind[0]), "type": "TN" if kind == "TP" else kind},
    }


def _under(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _columns(row: Row, prefix: str) -> list[str] | None:
    """Where every question has all its options, a blank last one is an option and not padding."""
    return [row.text(name) for index in range(26) if (name := f"{prefix}{index}") in row] or None


def _nextqa(row: Row, source: Source) -> Fields:
    return _next(row, source) | {"options": _columns(row, "a"), "answer_format": "index0"}


def _nextqa_open(row: Row, source: Source) -> Fields:
    references = source.companion(f"add_reference_answer_{source.path.stem.split('-')[0]}.json")
    second = _under(references, row.text("video"), row.text("qid"))
    return _next(row, source) | {"other_answers": second, "question_type": "open-ended"}


def _nextgqa(row: Row, source: Source) -> Fields:
    spans = _under(source.companion(f"gsub_{source.path.stem}.json"), row.text("video_id"), "location", row.text("qid"))
    return _next(row, source) | {"options": _columns(row, "a"), "answer_format": "text", "evidence": spans}


def _egoschema(row: Row, source: Source) -> Fields:
    uid = row.required("q_uid", "video_idx")
    answer = row.text("answer") or source.companion("subset_answers.json").get(uid)
    return {
        "id": uid,
        "video_path": source.video([f"{uid}.mp4"], "videos"),
        "options": _columns(row, "option_"),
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
    while "candidates" not in row and options[-1:] == ["N/A"]:
        options.pop()
    return {
        "video_path": source.video([row.required("video_path")], "videos"),
        "options": options,
        "correct_choice": None if row.text("correct_choice") == "-1" else row.get("correct_choice"),
        "answer_format": "index0",
        "subtitle_offset_s": row.seconds("starting_timestamp_for_subtitles"),
        "usable_duration_s": row.seconds("duration"),
        "categories": _pick(row, "duration_group", "question_category", "level"),
    }


def _lvbench(row: Row, source: Source) -> Fields:
    spans = re.findall(rf"({CLOCK})\s*-\s*({CLOCK})", row.text("time_reference"))
    return {
        "id": row.required("uid"),
        "video_path": source.video([row.text("video_path") or f"{row.required('key')}.mp4"], "videos"),
        "answer_format": "letter",
        "evidence": [[clock_seconds(start), clock_seconds(end)] for start, end in spans],
        "categories": _pick(row, "question_type"),
    }


def _mmvu(row: Row, source: Source) -> Fields:
    name = "/".join(PurePosixPath(unquote(row.required("video_path", "video"))).parts[-2:])
    return {
        "video_path": source.video([name], "videos"),
        "answer_format": "letter",
        "categories": _pick(row, "question_type") | {"subject": _under(as_nested(row.get("metadata")), "subject")},
    }


def _videommmu(row: Row, source: Source) -> Fields:
    name, answer = row.required("id"), row.text("answer")
    tracks = _MMMU_TRACK.findall(f"{source.path.parent.name} {source.path.name} {row.get('_group')}".lower())
    if not tracks:
        raise InputError("the track is unknown; name the file or its folder perception, comprehension or adaptation")
    subject = "_".join(name.split("_")[1:-1])
    discipline = next((key for key, subjects in _MMMU_SUBJECTS.items() if subject in subjects.split()), "")
    is_open = not given_options(row)
    # One open answer is a list of spellings whose last quote is missing.
    spellings = re.findall(r"'([^',\]]+)", answer) if is_open and answer.startswith("['") else []
    return {
        "id": f"{tracks[-1]}_{name}",
        "video_path": source.video([os.path.join(discipline, f"{name}.mp4"), f"{name}.mp4"], "videos"),
        "question_type": "open-ended" if is_open else None,
        "answer": spellings[0] if spellings else answer,
        "other_answers": spellings[1:],
        "answer_format": "letter",
        "hint": "The question's image is at the end of the video." if tracks[-1] == "adaptation" else None,
        "categories": {"track": tracks[-1], "discipline": discipline},
    }


def _mlvu(row: Row, source: Source) -> Fields:
    task, name = row.required("question_type", "task_type"), row.required("video", "video_name")
    folder = _MLVU_FOLDERS.get(task, source.path.stem)
    fields = {"video_path": source.video([f"{folder}/{name}", name], "video", "../video"), "categories": {"task": task}}
    options = given_options(row)
    if "video_name" in row or not options or row.get("answer") is None:
        return fields | {"answer_format": "letter"}
    right = letters_of(row.text("answer"), options)
    if not right:
        logger.warning("%s: the answer to %s is not among its options, so it counts as wrong", source.path, row["id"])
    return fields | {"verbatim": True, "answer": right[0] if right else None, "other_answers": right[1:]}


_SIGNATURES: tuple[tuple[str, str, Mapper], ...] = (
    ("nextgqa", "video_id qid type a0", _nextgqa),
    ("nextqa", "video qid type a0", _nextqa),
    ("nextqa_oe", "video qid type frame_count", _nextqa_open),
    ("egoschema", "q_uid", _egoschema),
    ("egoschema", "question_idx video_idx", _egoschema),
    ("videomme", "video_id question_id sub_category task_type", _videomme),
    ("longvideobench", "video_path duration_group question_category", _longvideobench),
    ("lvbench", "uid key question_type", _lvbench),
    ("lvbench", "uid video_path time_reference", _lvbench),
    ("mmvu", "youtube_url choices question_type", _mmvu),
    ("videommmu", "link_selected", _videommmu),
    ("mlvu", "video duration question_type candidates", _mlvu),
    ("mlvu", "video duration question_type=subPlot", _mlvu),
    ("mlvu", "video duration question_type=summary -id -options", _mlvu),
    ("mlvu", "video_name task_type candidates", _mlvu),
    ("videoespresso", "video_path task correct_answer", _videoespresso),
    ("videoespresso", "video_path task answer -id -options -choices -a", _videoespresso),
)
"""A benchmark's name, the fields that its files have (and, after a minus, lack), and its mapping."""


def recognise(rows: Sequence[Row]) -> tuple[str, Mapper] | None:
    """The benchmark whose files have these rows' fields, and its mapping."""
    fields = {f"question_type={rows[0].get('question_type')}"}.union(*rows)
    for name, signature, mapper in _SIGNATURES:
        if all((field.lstrip("-") in fields) != field.startswith("-") for field in signature.split()):
            return name, mapper
    return None
