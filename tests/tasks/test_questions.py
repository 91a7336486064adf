"""Question files as people have them."""

import csv
import json
import subprocess
import sys
from dataclasses import replace
from string import ascii_uppercase

import pyarrow
import pyarrow.parquet
import pytest
from foveate.env import Question
from foveate.errors import InputError
from foveate.tasks import (
    DataConfig,
    files,
    load_questions,
    question_from_record,
    question_record,
    read_json_lines,
    require_videos,
    write_questions,
)
from foveate.video.subtitles import Subtitles
from hypothesis import given, settings
from hypothesis import strategies as st

QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)
ROW = {"id": "007", "video_path": "a.mp4", "question": "Which, then?", "options": ["None", "NA", "café"], "answer": "B"}
TABLE = 'id,video_path,question,a0,a1,a2,answer\n007,a.mp4,"Which, then?",None,NA,café,B\n'


@pytest.fixture
def load(tmp_path):
    def load(content, name="q.jsonl", **settings):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_questions(tmp_path / name, **settings)

    return load


@pytest.fixture
def expected(tmp_path):
    return Question(**ROW | {"video_path": str(tmp_path / "a.mp4"), "options": ("None", "NA", "café")})


def answered(*answers, options=("w", "x", "y", "z")):
    return [ROW | {"id": number, "options": options, "answer": answer} for number, answer in enumerate(answers)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", TABLE),
        ("q.CSV", "\ufeff" + TABLE.replace("\n", "\r\n")),
        (
            "q.csv",
            "sep=;\nMy questions;;\n\nID; Video;Question;A;B;C;D;Answer;\n;;\n007;a;Which, then?;None;NA;café;;b\n",
        ),
        (
            "q.tsv",
            "id\tvideo\tquestion\tOption 1\tOption 2\tOption 3\tanswer\n007\ta.mp4\tWhich, then?\tNone\tNA\tcafé\tNA",
        ),
        ("q.csv", ",id,video,question,choices,answer\n0,007,a.mp4,\"Which, then?\",\"['None', 'NA', 'café']\",(B)\n"),
        ("q.csv", 'id,Video Path,question,options,answer\n007,a.mp4,"Which, then?",None | NA | café,B. NA\n'),
        ("q.json", json.dumps([ROW], indent=2)),
        ("q.json", json.dumps({"version": 2, "questions": [ROW]})),
        ("q.json", json.dumps({"007": {key: ROW[key] for key in ROW if key != "id"}})),
        ("q.jsonl", "\ufeff\n" + json.dumps(ROW) + "\r\n\r\n"),
    ],
)
def test_forms_of_one_file_give_one_question(load, expected, name, content):
    assert load(content, name) == [expected]


@pytest.mark.parametrize(
    "fields",
    [
        {"options": ["A. None", "B. NA", "C. café"]},
        {"options": ["(A): None ", "(B): NA", "(C): café"]},
        {"options": ["a) None", "b) NA", "c) café"]},
        {"options": {"C": "café", "A": "None", "B": "NA", "D": None}},
        {"options": "A. None\nB. NA\nC. café"},
        {"options": None, "question": "Which, then?\n(A) None\n(B) NA\n(C) café"},
        {"options": [], "question": "Which, then? A) None, B) NA, C) café"},
        {"question": "Which, then?\nOptions:\nA. None\nB. NA\nC. café"},
        {"answer": None, "golden_answer": "na."},
    ],
)
def test_forms_of_options_and_answers(load, expected, fields):
    assert load([ROW | fields]) == [expected]


def test_parquet(tmp_path, expected):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([ROW]), tmp_path / "q.parquet")
    assert load_questions(tmp_path / "q.parquet") == [expected]


def test_text_that_only_resembles_labels_or_numbers_is_kept(load):
    (names,) = load([ROW | {"options": ["A. Lincoln", "G. Washington"]}])
    (numbers,) = load('{"id": 10, "video": "a", "question": "q", "options": [1.50, 2, true], "answer": true}')
    (prose,) = load([ROW | {"question": "Compare (A) and (B) here.", "options": [], "answer": "alike"}])
    assert names.options == ("A. Lincoln", "G. Washington")
    assert (numbers.id, numbers.options, numbers.answer) == ("10", ("1.50", "2", "true"), "C")
    assert (prose.options, prose.answer) == ((), "alike")


@pytest.mark.parametrize(
    ("answers", "settings", "letters"),
    [
        ((1, 0, "3.0"), {}, "BAD"),
        ((1, 4), {}, "AD"),
        ((1, 2), {"answer_format": "index0"}, "BC"),
        ((1, 2), {"answer_format": "index1"}, "AB"),
        (("a", "y", 0), {}, "ACA"),
    ],
)
def test_the_whole_file_decides_what_a_number_means(load, answers, settings, letters):
    assert "".join(question.answer for question in load(answered(*answers), **settings)) == letters


@pytest.mark.parametrize(
    "rows", [answered(1, 2), answered(0, 4), answered("2", options=("2", "1", "3")), answered("A", options=("B", "A"))]
)
def test_an_ambiguous_answer_names_the_setting(load, rows):
    with pytest.raises(InputError, match=r"line 1: answer .* is ambiguous.*set answer_format"):
        load(rows)


def test_an_answer_given_as_text_accepts_each_option_with_that_text(load):
    (question,) = load(answered("x", options=("w", "x", "x")))
    assert [question.is_correct(letter) for letter in ("A", "B", "C", None)] == [False, True, True, False]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.jsonl", [ROW, ROW], "line 2: id '007' is also at .*line 1"),
        ("q.jsonl", [ROW, {}], "line 2: question is missing"),
        ("q.jsonl", [ROW, 3], "line 2: expected an object"),
        ("q.jsonl", [ROW | {"answer": "D"}], "line 1: answer 'D' names none"),
        ("q.jsonl", [ROW | {"answer": "A. NA"}], "names none"),
        ("q.jsonl", [ROW | {"options": ["x"]}], "2 to 26 options"),
        ("q.jsonl", [ROW | {"options": ["x"] * 27}], "2 to 26 options"),
        ("q.jsonl", [ROW | {"options": None, "alternatives": ["x", "y"]}], "found no options"),
        ("q.jsonl", [ROW | {"options": {"A": "x", "C": "y"}}], "in sequence"),
        ("q.jsonl", [ROW | {"video_path": "https://example.invalid/a.mp4"}], "nothing is fetched"),
        ("q.jsonl", [ROW | {"evidence": [1, 2]}], "evidence must be spans"),
        ("q.jsonl", [ROW | {"question": "\ud800"}], "half a Unicode character"),
        ("q.jsonl", json.dumps(ROW) + '\n{"id": ', "line 2.*not valid JSON"),
        ("q.jsonl", '{"answer": "A", "answer": "B"}', "'answer' occurs twice"),
        ("q.json", "[" * 100_000, "line 1"),
        ("q.json", "[]", "holds no questions"),
        ("q.csv", TABLE.replace('"', ""), "line 2: 8 cells under a header of 7"),
        ("q.csv", TABLE + "008,b.mp4,Why?,x,y", "line 3: 5 cells"),
        ("q.csv", TABLE + '008,b.mp4,"Why?,x,y,z,A\n', "line 3: not valid CSV"),
        ("q.csv", TABLE.encode("cp1252"), "line 2: not UTF-8"),
        ("q.csv", "id,text\n1,Why?\n", "no header"),
        ("q.parquet", "PAR1", "not a readable parquet"),
        ("q.xlsx", "", "save it as .csv"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_bad_input_is_named(load, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(content, name)


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "q.json", "wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than 1024 MiB"):
        load_questions(tmp_path / "q.json")


@pytest.mark.parametrize("setting", [{"max_questions": 0}, {"distractors": 26}, {"answer_format": "index"}])
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        DataConfig(data="q.csv", **setting)


def test_video_paths_start_at_the_videos_folder(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [ROW | {"id": path, "video_path": path} for path in ("day\\a.mp4", "b", "/films/c.mkv")]
    paths = [question.video_path for question in load(rows, videos="clips")]
    assert paths == [f"{tmp_path}/clips/day/a.mp4", f"{tmp_path}/clips/b.mp4", "/films/c.mkv"]


def test_missing_videos_are_listed(load, tmp_path):
    questions = load([ROW | {"id": number, "video_path": f"{number // 2}.mp4"} for number in range(16)])
    (tmp_path / "0.mp4").touch()
    require_videos(questions[:2])
    with pytest.raises(InputError, match=r"(?s)7 of 8 videos.*/1\.mp4.*and 2 more.*--videos"):
        require_videos(questions)
    with pytest.raises(InputError, match="--subtitles without"):
        require_videos([replace(questions[0], subtitles=Subtitles("absent.srt"))])


def test_subset_limit_and_answers_file(load, tmp_path):
    rows = [ROW | {"id": kind + name, "category": kind, "answer": None} for kind in "xy" for name in "12"]
    (tmp_path / "key.json").write_text('{"y1": "C"}')
    (question,) = load(
        rows, subset="category=Y", max_questions=1, data_seed=None, answers_file=str(tmp_path / "key.json")
    )
    assert (question.id, question.answer) == ("y1", "C")
    with pytest.raises(InputError, match=r"'z' matches no question.*category=x, category=y"):
        load(rows, subset="x,z")
    with pytest.raises(InputError, match="keys match no question"):
        load(rows[:2], answers_file=str(tmp_path / "key.json"))


def test_written_questions_move_with_their_folder(tmp_path):
    def questions(folder):
        extras = {"categories": (("skill", "x"), ("skill", "y")), "evidence": ((1.0, 2.5),), "usable_duration_s": 9.0}
        subtitles = Subtitles(f"{folder}/a.srt", 3.0)
        return [
            Question(id="1", video_path=f"{folder}/v/a.mp4", question="q", subtitles=subtitles, hint="h", **extras),
            Question(id="2", video_path="/films/b.mp4", question="q", options=("B", "A"), answer="A", benchmark="mlvu"),
        ]

    write_questions(tmp_path / "old/q.jsonl", questions(tmp_path / "old"))
    (tmp_path / "old").rename(tmp_path / "new")
    assert load_questions(tmp_path / "new/q.jsonl") == questions(tmp_path / "new")


def test_a_plain_record_has_five_fields(expected):
    assert question_record(expected) == ROW | {"video_path": expected.video_path}


def test_json_lines_keep_their_numbers(tmp_path):
    (tmp_path / "d.jsonl").write_text('{"t": 1.5}\n\n{"s": "\u2028"}\n[]\n', encoding="utf-8")
    lines = read_json_lines(tmp_path / "d.jsonl")
    assert [next(lines), next(lines)] == [(1, {"t": 1.5}), (3, {"s": "\u2028"})]
    with pytest.raises(InputError, match="line 4: expected one JSON object"):
        next(lines)


def test_subtitles_are_read_when_asked_for(tmp_path, expected):
    question = replace(expected, subtitles=Subtitles(str(tmp_path / "a.vtt")))
    with pytest.raises(InputError, match=r"a\.vtt: cannot read subtitles"):
        question.subtitle_at(0)
    (tmp_path / "a.vtt").write_text("WEBVTT\n\n00:01.000 --> 01:00.000 line:0\n<v Ann>1 &lt; 2\n42\n\nNOTE x\n")
    assert [question.subtitle_at(time) for time in (0.5, 1, 60)] == ["", "1 < 2 42", ""]
    assert expected.subtitle_at(1) == ""


def test_reading_needs_neither_torch_nor_pyarrow():
    code = "import sys, foveate.tasks; assert not {'torch', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


PIECES = ["A", "B", "A. ", "B. ", "(A) ", "(B) ", "\n", "0", "1", "x", '"', ",", ";", "[", "]", "?", "é"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map(lambda pieces: "".join(pieces).strip())


@QUICK
@given(TEXTS.filter(bool), st.lists(TEXTS, min_size=2, max_size=26) | st.just([]), st.integers(0, 25))
def test_any_record_loads_again_to_its_question(tmp_path_factory, text, options, index):
    answer = ascii_uppercase[index % len(options)] if options else text
    question = Question(id=text, video_path="/a.mp4", question=text, options=tuple(options), answer=answer)
    assert (
        question_from_record(json.loads(json.dumps(question_record(question))), tmp_path_factory.getbasetemp())
        == question
    )


@QUICK
@given(st.lists(TEXTS.map("x{}x".format), min_size=2, max_size=26), st.sampled_from(",;\t|"))
def test_any_table_keeps_its_cells(tmp_path_factory, options, delimiter):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        header = ["video", "question", *ascii_uppercase[: len(options)]]
        csv.writer(file, delimiter=delimiter).writerows([header, ["a", "q", *options]])
    assert load_questions(path)[0].options == tuple(options)


@settings(QUICK, max_examples=150)
@given(
    st.sampled_from([*ROW, "categories", "evidence", "other_answers", "usable_duration_s", "a0", "answer_format"]),
    st.recursive(
        st.none() | st.floats() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=4
    ),
)
def test_any_value_is_read_or_refused(tmp_path_factory, field, value):
    path = tmp_path_factory.getbasetemp() / "odd.json"
    path.write_text(json.dumps([ROW | {field: value}]))
    try:
        (question,) = load_questions(path)
    except InputError as error:
        assert "odd.json, item 1" in str(error)
    else:
        assert hash(question) and (not question.options or question.answer in (None, *question.letters))
