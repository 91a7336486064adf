"""A field that would change the question is read, refused or reported."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
from foveate.env import Question, VideoEnv
from foveate.errors import InputError
from foveate.tasks import DataConfig, question_from_record, question_record, require_videos
from hypothesis import given, settings
from hypothesis import strategies as st

ROW = {"video": "a.mp4", "question": "Which?", "options": ["red", "blue"], "answer": "B"}
QUESTION = Question(id="q", video_path="/a.mp4", question="Which?", options=("red", "yellow", "blue"))


@pytest.mark.parametrize(
    ("fields", "clip"),
    [
        ({"start": 41.5, "end": 49}, (41.5, 49)),
        ({"video_start": 12, "video_end": 24}, (12, 24)),
        ({"startTime": "1:05", "endTime": "0:02:10.5"}, (65, 130.5)),
        ({"Start (s)": "1,5", "End (s)": "4"}, (1.5, 4)),
        ({"clip_start_sec": -0.2, "clip_end_sec": 3}, (0, 3)),
        ({"start": 7, "end": None}, (7, math.inf)),
        ({"clip": "0:10-0:25"}, (10, 25)),
        ({"start": "", "end": ""}, None),
    ],
)
def test_bounds_in_any_spelling(load, fields, clip):
    assert load("q.json", [ROW | fields])[0].clip == clip


def test_only_the_clip_is_shown(load, data):
    env = VideoEnv(load("q.json", [ROW | {"video": str(data / "0.mp4"), "start": 12, "end": 18}]))
    observation, _ = env.reset(seed=0)
    assert observation.frames and all(12 <= frame.file_time_s < 18 for frame in observation.frames)


def test_evidence_moves_onto_the_clips_clock(load):
    row = ROW | {"start": 10, "end": 20}
    assert load("q.json", [row | {"glue": [[8, 12.1], [15, 16], [30, 31]]}])[0].evidence == ((0, 2.1), (5, 6))
    assert load("q.json", [row | {"evidence": [[1, 2]], "evidence_clock": "clip"}])[0].evidence == ((1, 2),)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.floats(0.01, 1e4), st.floats(0.01, 1e4) | st.just(math.inf), st.floats(0, 9))
def test_any_clip_survives_its_record(start, length, moment):
    question = replace(QUESTION, clip=(start, start + length), evidence=((moment, moment + 1),), frame_rate=3)
    assert question_from_record(question_record(question), Path()) == question


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"start": 9, "end": 4}, "from 9.0 to 4.0 s and so is empty"),
        ({"start": "1,200", "end": 1300}, "start must be seconds"),
        ({"start": 1, "start_time": 2}, "start and start_time differ"),
        ({"start": 10, "end": 20, "evidence": [[1, 2]]}, "outside the clip.*evidence_clock"),
        ({"Time Stamp": "00:00:15"}, "--ignore_fields time_stamp"),
        ({"start": 10, "duration": 5}, "start has no end, and duration may be"),
        ({"From": "0:10", "To": "0:20"}, "--ignore_fields from"),
        ({"clip_range": "10-20"}, "--ignore_fields clip_range"),
        ({"ground_truth": "red"}, "answer is 'B' and ground_truth is 'red'"),
        ({"start_frame": 30, "end_frame": 90}, "--ignore_fields start_frame"),
        ({"timestamp": [3, 9]}, "--ignore_fields timestamp"),
        ({"ts": "76.01-84.2"}, "--ignore_fields ts"),
        ({"metadata": {"start": 3, "end": 9}}, "--ignore_fields metadata"),
        ({"clip": "kitchen"}, "--ignore_fields clip"),
        ({"image": "chart.png"}, "--ignore_fields image"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_until_it_is_ignored(load, fields, message):
    with pytest.raises(InputError, match=f"item 2: .*{message}"):
        load("q.json", [ROW, ROW | fields])
    plain, other = load("q.json", ignore_fields=list(fields))
    assert replace(other, id=plain.id) == plain


def test_other_unread_fields_are_named_once(load, caplog):
    row = ROW | {"Context": "It is 1990.", "timestamp": "2024-01-02 10:00", "duration": 9, "audio": None}
    load("q.json", [row, row])
    assert [record.message.split("them: ")[1].split(".")[0] for record in caplog.records] == ["context timestamp"]


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("<video>\nWhich?\nA. red\nB. blue\nReply with the letter only.", "Which?"),
        ("Which?\nOptions:\n(A) red\n(B) blue\nOnly give the best option.\nBest option:(", "Which?"),
        ("Which?\nA. red\nB. blue\nPlease respond with only the letter of the correct answer.", "Which?"),
        ("Which?\nA. red\nB. blue\nAnswer for the second half only.", "Which?\nAnswer for the second half only."),
        ("Look.\nA. red\nB. blue\nWhich option is last?", "Look.\nWhich option is last?"),
    ],
)
def test_text_after_the_options_is_no_part_of_the_last_one(load, text, question):
    (loaded,) = load("q.json", [ROW | {"question": text, "options": None}])
    assert (loaded.question, loaded.options) == (question, ("red", "blue"))


def test_open_questions_keep_their_words_and_lose_their_wrappers(load):
    text = "What follows the <video> tag? Answer with the letter."
    answers = ["<answer>3</answer>", "\\boxed{3}", "['3', 'three']", ["3", "three"]]
    questions = load("q.json", [{"video": "a", "question": text, "answer": answer} for answer in answers])
    assert {question.question for question in questions} == {text}
    assert [question.references for question in questions] == [("3",), ("3",), ("3", "three"), ("3", "three")]


def test_lists_as_pandas_writes_a_parquet_files(load):
    table = "videos,problem,options,answer\n['a.mp4'],Which?,\"['A. red' \"\"B. Al's\"\"\n 'C. blue']\",B\n"
    (question,) = load("q.csv", table)
    assert (question.video_path[-6:], question.options) == ("/a.mp4", ("red", "Al's", "blue"))


def test_a_name_finds_a_video_of_any_container_or_a_folder_of_frames(write, load):
    paths = [write("yard.mkv"), write("scene/1.jpg").parent, write("still.png")]
    questions = load("q.json", [ROW | {"video": name} for name in ("yard", "scene", "still.png")])
    require_videos(questions)
    assert [question.video_path for question in questions] == list(map(str, paths))


def test_bad_rows_are_counted_and_can_be_left_out(write):
    rows = [ROW, ROW | {"answer": "green"}, ROW | {"options": ["x"]}, ROW]
    config = DataConfig(data=str(write("q.json", rows)))
    with pytest.raises(InputError, match=r"(?s)item 2: answer 'green'.*2 of 4 rows.*--skip_bad_rows"):
        config.load()
    selection = replace(config, skip_bad_rows=True).select()
    assert ([question.id for question in selection.questions], selection.bad_rows) == (["q_1", "q_4"], 2)


@pytest.mark.parametrize("answer", ["B", "b", "yellow", " Yellow.", "(B)", "B. yellow"])
def test_an_answer_from_python_means_what_it_means_in_a_file(answer):
    question = replace(QUESTION, options=list(QUESTION.options), answer=answer)
    assert question == replace(QUESTION, answer="B") and question.is_correct("B")


def test_numbers_and_further_answers_from_python():
    assert replace(QUESTION, answer=0, other_answers=["blue"]).references == ("A", "C")
    assert replace(QUESTION, options=(), answer=3).is_correct("three")
    assert replace(QUESTION, answer="").answer is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"answer": "green"}, "names none"),
        ({"answer": "D"}, "names none"),
        ({"answer": 1}, "ambiguous"),
        ({"options": "red"}, "2 to 26 options"),
        ({"clip": (4, 4)}, "clip"),
    ],
)
def test_a_question_from_python_that_cannot_be_scored_is_refused(fields, message):
    with pytest.raises(InputError, match=f"question 'q'.*{message}"):
        replace(QUESTION, **fields)
