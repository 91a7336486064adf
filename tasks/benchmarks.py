"""The layouts of the benchmarks: their official files, the hub's copies, and VLMEvalKit's tables."""

import logging
import os
import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from ..env.answer_key import REPLY, letters_of
from ..env.question import TIME
from ..errors import InputError, printable
from .fields import VIDEO_FIELDS
from .layout import Layout
from .options import given_options
from .rows import Row, brief, field_name, nested_get
from .source import Source

Fields = dict[str, Any]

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
MMMU_TRACK = re.compile("perception|comprehension|adaptation")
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
    "sub_scene": "8_sub_scene",
    "summary": "9_summary",
}
MVBENCH_FOLDERS = {
    "action_antonym": "ssv2_video",
    "action_count": "perception/videos",
    "action_localization": "sta/sta_video",
    "action_prediction": "star/Charades_v1_480",
    "action_sequence": "star/Charades_v1_480",
    "character_order": "perception/videos",
    "counterfactual_inference": "clevrer/video_validation",
    "egocentric_navigation": "vlnqa",
    "episodic_reasoning": "tvqa/frames_fps3_hq",
    "fine_grained_action": "Moments_in_Time_Raw/videos",
    "fine_grained_pose": "nturgbd",
    "moving_attribute": "clevrer/video_validation",
    "moving_count": "clevrer/video_validation",
    "moving_direction": "clevrer/video_validation",
    "object_existence": "clevrer/video_validation",
    "object_interaction": "star/Charades_v1_480",
    "object_shuffle": "perception/videos",
    "scene_transition": "scene_qa/video",
    "state_change": "perception/videos",
    "unexpected_action": "FunQA_test/test",
}
"""MVBench has a file for each task, and keeps the task's videos in this folder."""
_MVBENCH_TASK = re.compile("|".join(MVBENCH_FOLDERS))
_MVBENCH_ROOTS = ("video", "../video", "data0613", "video/data0613", "../video/data0613")
_TVQA_FRAME_RATE = 3
_CLOCK_SPAN = re.compile(rf"(?=\d+:)({TIME.pattern})\s*-\s*(?=\d+:)({TIME.pattern})")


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


def _next(row: Row, source: Source) -> Fields:
    """Return the fields that NExT-QA, its open-ended form and NExT-GQA have in common."""
    video = _next_id(row, "video", "video_id")
    question_type = row.required("type").upper()
    if question_type == "TP":
        question_type = "TN"  # The official scorer counts "previous" and "next" questions as one type.
    path_in_vidor = source.companion("map_vid_vidorID.json").get(video, video)
    return {
        "id": f"{video}_{_next_id(row, 'qid')}",
        "video_path": source.video([f"{video}.mp4", f"{path_in_vidor}.mp4"], ["NExTVideo", "videos"]),
        "options": _numbered_options(row, "a"),
        "categories": {"group": _NEXT_GROUPS.get(question_type[0]), "type": question_type},
    }


def _next_second_answer(row: Row, source: Source) -> Any:
    split = source.path.stem.split("-")[0]
    references = source.companion(f"add_reference_answer_{split}.json")
    return nested_get(references, row.text("video"), row.text("qid"))


def _nextgqa_spans(row: Row, source: Source) -> Any:
    groundings = source.companion(f"gsub_{source.path.stem}.json")
    return nested_get(groundings, row.text("video_id"), "location", row.text("qid"))


def _egoschema(row: Row, source: Source) -> Fields:
    answer = row.text("answer") or source.companion("subset_answers.json").get(row.text("q_uid", "video_idx"))
    return {
        "options": _numbered_options(row, "option_"),
        "answer": answer,
        "categories": {"split": "hidden" if answer is None else "public"},
    }


def _videoespresso_video(row: Row, source: Source) -> str:
    path = row.required("video_path")
    return source.video([path, path.removeprefix("all_video/")], ["all_video"])


def _videomme_subtitles(row: Row, source: Source) -> str | None:
    subtitles = source.subtitle(f"{row.required('videoid', 'video_id', 'video')}.srt")
    return str(subtitles) if os.path.isfile(subtitles) else None


def _longvideobench(row: Row, source: Source) -> Fields:
    options = given_options(row)
    if "candidates" not in row:
        # Where each option has a column, the unused columns are filled with N/A.
        while options and options[-1] == "N/A":
            options.pop()
    is_hidden = row.text("correct_choice") == "-1"
    return {"options": options, "correct_choice": None if is_hidden else row.get("correct_choice")}


def _mmvu_video(row: Row, source: Source) -> str:
    # MMVU gives a URL, whose last two parts are the video's folder and file name.
    url_parts = PurePosixPath(unquote(row.required("video_path", "video"))).parts
    return source.video(["/".join(url_parts[-2:])], ["videos"])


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
        "video_path": source.video([os.path.join(discipline, f"{name}.mp4"), f"{name}.mp4"], ["videos"]),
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
    tracks = MMMU_TRACK.findall(names.lower())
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
    video = source.video([f"{folder}/{name}", name], ["video", "../video", "MLVU/video"])
    fields = {"video_path": video, "categories": {"task": task}}
    # The files that have `video_name` give an answer's letter, and the others give its text.
    if "video_name" in row:
        return fields | {"answer_format": "letter"}
    return fields | _answer_from_text(row, source)


def _answer_from_text(row: Row, source: Source) -> Fields:
    """MLVU and MVBench give an answer's text, even if that is a number or a letter. A few match no option."""
    options = given_options(row)
    if not options or row.get("answer") is None:
        return {}
    right_letters = letters_of(row.text("answer"), options)
    if not right_letters:
        logger.warning(printable(f"{source.path}: the answer to {row['id']} is not among its options, so it has none"))
    answer = right_letters[0] if right_letters else None
    return {"verbatim": True, "answer": answer, "other_answers": right_letters[1:]}


def _mvbench_task(row: Row, source: Source) -> str | None:
    """Find the task in VLMEvalKit's column, or in the name of the file or its folder."""
    names = f"{field_name(row.text('task_type'))} {source.path.stem} {source.path.parent.name}"
    task = _MVBENCH_TASK.search(names)
    return task[0] if task else None


def _mvbench(row: Row, source: Source) -> Fields:
    task = _mvbench_task(row, source)
    if not task:
        raise InputError(f"task_type {brief(row.get('task_type'))} is not one of MVBench's; correct it")
    name = row.required("video")
    return {
        "video_path": source.video([f"{MVBENCH_FOLDERS[task]}/{name}", name], _MVBENCH_ROOTS),
        "frame_rate": _TVQA_FRAME_RATE if task == "episodic_reasoning" else None,
        "categories": {"task": task},
        **_answer_from_text(row, source),
    }


def _tempcompass_caption(row: Row, source: Source) -> Fields:
    """The captioning task asks for a sentence. Its reference has a label, as if it were an option."""
    if not row.text("question").endswith("Caption:"):
        return {}
    return {"question_type": "open-ended", "answer": re.sub(r"^[A-Z]\. ", "", row.text("answer"))}


def _named(*names: str) -> dict[str, str]:
    return {name: f"{{{name}}}" for name in names}


_EGOSCHEMA = Layout(
    has="q_uid",
    benchmark="egoschema",
    id="{q_uid|video_idx}",
    videos=("{q_uid|video_idx}.mp4",),
    folders=("videos",),
    fields={"answer_format": "index0"},
    derive=_egoschema,
    others="google_drive_id",
)
_VIDEOMME = Layout(
    has="video_id question_id sub_category task_type",
    benchmark="videomme",
    id="{question_id}",
    videos=tuple(f"{{videoid|video_id|video}}.{suffix}" for suffix in ("mp4", "MP4", "mkv")),
    folders=("data", "video"),
    fields={"answer_format": "letter", "subtitle_path": _videomme_subtitles},
    categories=_named("duration", "domain", "sub_category", "task_type"),
    subtitles_by_default=False,
    others="response",
)
_LVBENCH = Layout(
    has="uid key question_type",
    benchmark="lvbench",
    id="{uid}",
    videos=("{key}.mp4",),
    folders=("videos",),
    fields={"answer_format": "letter", "evidence": lambda row, _: _CLOCK_SPAN.findall(row.text("time_reference"))},
    categories=_named("question_type"),
    others="time_reference video_info key",
)
_MLVU = Layout(
    has="video duration question_type candidates",
    benchmark="mlvu",
    derive=_mlvu,
    others="task_type prefix scoring_points",
)
_VIDEOESPRESSO = Layout(
    has="video_path task correct_answer",
    benchmark="videoespresso",
    fields={
        "video_path": _videoespresso_video,
        "hint": lambda row, source: row.get("evidence") if source.hints else None,
        "evidence": None,
    },
    categories=_named("task"),
)
_TEMPCOMPASS = Layout(
    has="video_id dim question",
    benchmark="tempcompass",
    videos=("{video_id|video|_outer_group}.mp4",),
    folders=("videos", "../videos"),
    fields={"answer_format": REPLY},
    categories={"dim": "{dim|_group}"},
    derive=_tempcompass_caption,
    others="mc_question mc_answer task_type",
)

BENCHMARKS = (
    Layout(
        has="video_id qid type a0",
        benchmark="nextgqa",
        fields={"answer_format": "text", "evidence": _nextgqa_spans},
        derive=_next,
    ),
    Layout(has="video qid type a0", benchmark="nextqa", fields={"answer_format": "index0"}, derive=_next),
    Layout(
        has="video qid type frame_count",
        lacks="options",
        benchmark="nextqa_oe",
        fields={"question_type": "open-ended", "other_answers": _next_second_answer},
        derive=_next,
    ),
    _EGOSCHEMA,
    replace(_EGOSCHEMA, has="question_idx video_idx"),
    _VIDEOMME,
    replace(_VIDEOMME, has="index video video_path sub_category task_type", id="{index}"),
    Layout(
        has="video_path duration_group question_category",
        benchmark="longvideobench",
        videos=("{video_path}",),
        folders=("videos",),
        fields={
            "answer_format": "index0",
            "subtitle_offset_s": "{starting_timestamp_for_subtitles}",
            "usable_duration_s": "{duration}",
        },
        categories=_named("duration_group", "question_category", "level"),
        derive=_longvideobench,
        others="question_wo_referring_query position topic_category view_count",
    ),
    replace(_LVBENCH, lacks="video_path"),
    replace(_LVBENCH, has="uid key question_type video_path", videos=("{video_path}",)),
    replace(_LVBENCH, has="uid video_path time_reference", videos=("{video_path}",)),
    Layout(
        has="youtube_url choices question_type",
        benchmark="mmvu",
        fields={"video_path": _mmvu_video, "answer_format": "letter"},
        categories={"question_type": "{question_type}", "subject": "{metadata.subject}"},
    ),
    Layout(has="link_selected", benchmark="videommmu", derive=_videommmu, others="image qa_type"),
    _MLVU,
    replace(_MLVU, has="video duration", when=lambda row, _: row.get("question_type") == "subPlot"),
    replace(_MLVU, has="video duration", lacks="id options", when=lambda row, _: row.get("question_type") == "summary"),
    replace(_MLVU, has="video_name task_type candidates"),
    replace(_MLVU, has="index prefix video duration task_type", id="{index}"),
    Layout(
        has="video question candidates",
        lacks="id question_type",
        when=_mvbench_task,
        benchmark="mvbench",
        id="{index}",
        derive=_mvbench,
        others="task_type prefix suffix data_type bound show_name subtitle",
    ),
    _VIDEOESPRESSO,
    replace(_VIDEOESPRESSO, has="video_path task answer", lacks="id options choices a"),
    Layout(
        has="question_id video_id start end choices",
        when=lambda row, _: nested_get(row.items_of("choices")[0], "choice") if row.items_of("choices") else None,
        benchmark="star",
        videos=("{video_id}.mp4",),
        folders=("Charades_v1_480", "Charades_v1"),
        fields={"answer_format": "text"},
        categories={"type": lambda row, _: row.text("question_id").split("_")[0]},
        others="situations question_program question_keyword",
    ),
    _TEMPCOMPASS,
    replace(_TEMPCOMPASS, has="index prefix suffix video dim", id="{index}"),
    replace(_TEMPCOMPASS, has="_outer_group _group question answer", lacks=" ".join(VIDEO_FIELDS)),
    Layout(  # CG-Bench
        has="video_uid right_answer clue_intervals",
        videos=("{video_uid}.mp4",),
        folders=("cg_videos_720p",),
        fields={"answer": "{right_answer}", "answer_format": "letter"},
        categories=_named("domain", "sub_category"),
    ),
    Layout(  # OVO-Bench. As in StreamingBench, nothing may be seen after the moment at which a question is asked.
        has="video realtime task gt",
        folders=("src_videos",),
        videos=("{video}",),
        fields={"answer": lambda row, _: row.required("gt"), "answer_format": "index0", "end": "{realtime}"},
    ),
    Layout(  # StreamingBench
        has="video_path time_stamp task_type",
        fields={"end": "{time_stamp}"},
        categories=_named("task_type"),
        others="time video_categories required_ability",
    ),
    Layout(  # VLMEvalKit's other tables
        has="index prefix video",
        id="{index}",
        fields={"video_path": lambda row, _: f"{row.text('prefix')}/{row.required('video')}{row.text('suffix')}"},
        categories=_named("task_type"),
        others="suffix data_type bound",
    ),
)
"""The first layout that fits a file decides how it is read."""
