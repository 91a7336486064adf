"""The layouts that people train on, with invented rows."""

import pytest
from foveate.errors import InputError

FRUIT = ("A fig.", "A kiwi.", "A lime.")
LABELLED = ["A. A fig.", "B. A kiwi.", "C. A lime."]
ASKED = "Which is cut?\n" + "\n".join(LABELLED)
TAGS = "Think in <think> </think> tags first. Put the answer in <answer> </answer> tags."
R1 = {"problem_id": 1, "data_type": "video", "problem_type": "multiple choice", "solution": "<answer>B</answer>"}


def chat(*texts):
    return [{"from": ("human", "gpt")[number % 2], "value": text} for number, text in enumerate(texts)]


def user(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize("suffix", ["json", "parquet"])
@pytest.mark.parametrize(
    "row",
    [
        R1 | {"problem": "Which is cut?", "options": LABELLED, "path": "./a.mp4"},
        R1 | {"question": "Which is cut?", "options": LABELLED, "video": "./a.mp4"},
        R1 | {"problem": ASKED, "problem_type": "goal", "videos": "a.mp4", "reasoning": "<think>x</think>"},
        {"problem": f"<video>{ASKED}", "videos": ["a.mp4"], "answer": "B"},
        {"video": "a.mp4", "conversations": chat(f"<image>\n{ASKED}\nReply with a letter.", "B. A kiwi.")},
        {"video": "a.mp4", "conversations": chat(f"{ASKED}\n<image>", "B. The kiwi, as its peel shows.")},
        {"video": "a.mp4", "conversations": chat(ASKED, "Answer: (B) A kiwi.")},
        {"videos": ["a.mp4"], "messages": [user(f"<video>{ASKED}"), {"role": "assistant", "content": "A kiwi"}]},
        {
            "prompt": [user(f"<video>{ASKED} {TAGS}")],
            "videos": [{"video": "file://a.mp4"}],
            "reward_model": {"style": "rule", "ground_truth": "B"},
            "extra_info": {"index": 0},
        },
        {
            "prompt": [user([{"type": "video", "video": "a.mp4"}, {"type": "text", "video": None, "text": ASKED}])],
            "solution": "<think>It is <answer>A</answer>? No.</think><answer> B </answer>",
        },
    ],
)
def test_every_layout_gives_the_same_question(load, tmp_path, caplog, row, suffix):
    if suffix == "parquet" and "solution" in row and "prompt" in row:
        row = row | {"prompt": [user([{"text": None} | part for part in row["prompt"][0]["content"]])]}
    (question,) = load(f"train.{suffix}", [row])
    assert (question.question, question.options, question.answer) == ("Which is cut?", FRUIT, "B")
    assert (question.video_path, caplog.text) == (str(tmp_path / "a.mp4"), "")


def test_video_r1_mixes_stills_and_open_answers(load):
    still = R1 | {"problem": "Read it.", "options": [], "path": "./a.png", "data_type": "image", "problem_type": "OCR"}
    count = still | {
        "path": "./a.mp4",
        "data_type": "video",
        "problem_type": "numerical",
        "solution": "<answer>3</answer>",
    }
    letter, number = load("r1.json", [still, count])
    assert (letter.video_path[-6:], letter.options, letter.answer, number.answer) == ("/a.png", (), "B", "3")
    assert load("r1.json", subset="video") == [number]


def test_each_exchange_of_a_chat_is_a_question(load):
    rows = [
        {"id": "a", "video": "a.mp4", "conversations": chat("<image>\nWho cuts?", "Al", ASKED, "C")},
        {"id": "a", "video": "a.mp4", "conversations": chat("Where? Answer with one word.")},
    ]
    questions = [(each.id, each.question, each.answer) for each in load("llava.json", rows)]
    assert questions == [
        ("a", "Who cuts?", "Al"),
        ("a#2", "Which is cut?", "C"),
        ("a#3", "Where? Answer with one word.", None),
    ]


def test_a_video_object_brings_its_bounds(load):
    video = {"type": "video", "video": "a.mp4", "video_start": 2.5, "video_end": 8}
    in_list = {"prompt": [user("Who?")], "videos": [video], "reward_model": {"ground_truth": "Al"}}
    in_turn = {"messages": [user([video, {"type": "text", "text": "Who?"}])]}
    assert [load("q.json", [row])[0].clip for row in (in_list, in_turn)] == [(2.5, 8)] * 2


def test_times_in_verls_extra_info_are_not_dropped(load):
    row = {"prompt": [user("Who?")], "videos": ["a.mp4"], "reward_model": {"ground_truth": "Al"}}
    with pytest.raises(InputError, match=r"video_start.*--ignore_fields times_in_extra_info"):
        load("q.json", [row | {"extra_info": {"index": 1, "video_start": 3}}])
    assert load("q.json", ignore_fields=["times_in_extra_info"])[0].clip is None


def test_what_a_chat_loses_is_said(load, caplog):
    row = {"videos": ["a.mp4"], "reward_model": {"ground_truth": "B"}}
    (question,) = load("q.json", [row | {"prompt": [{"role": "system", "content": "It is 1990."}, user("Which?")]}])
    assert (question.options, question.answer) == ((), "B")
    assert "system_prompt" in caplog.text and "list no options" in caplog.text
    load("q.json", [R1 | {"problem": ASKED, "path": {"image": "a.jpg", "audio": "a.wav", "max_pixels": 9}}])
    assert "them: audio." in caplog.text
    load("q.json", [{"video": "a.mp4", "conversations": chat("Who cuts?", "Al", "And then?", "Bo")}])
    assert "them: earlier_turns." in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"videos": ["a.mp4", "b.mp4"], "problem": "Which is longer?"}, "lists 2 files"),
        ({"images": [{"bytes": "x", "path": None}], "problem": "What?"}, "bytes"),
        ({"video": "a.mp4", "conversations": chat(ASKED, "A. A kiwi.")}, "names none of the options"),
        ({"video": "a.mp4", "conversations": chat("q", "a")[1:]}, "follows no question"),
        ({"video": "a.mp4", "problem": "A dog jumps.", "solution": [3.0, 9.0]}, "a span or two references"),
        (R1 | {"path": "a.mp4", "problem": ASKED, "solution": "<answer>AC</answer>"}, "names none"),
        ({"video": "a.mp4", "conversations": ["q"]}, "expected a turn"),
    ],
)
def test_a_row_that_is_no_question_about_one_video_is_named(load, row, message):
    with pytest.raises(InputError, match=f"item 1: .*{message}"):
        load("q.json", [row])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("sta.txt", "\nAB 2.0 6.5##a fig is cut.\r\n"),
        ("hub.parquet", [{"video": "AB.mp4", "caption": "a fig is cut.", "timestamp": [2.0, 6.5]}]),
        ("hub.csv", "video,caption,timestamp\nAB.mp4,a fig is cut.,[2.  6.5]\n"),
        ("train.json", {"AB": {"duration": 9, "timestamps": [[2, 6.5]], "sentences": [" a fig is cut."]}}),
        ("qvh.jsonl", {"qid": 1, "vid": "AB", "query": "a fig is cut.", "relevant_windows": [[2, 6.5]]}),
    ],
)
def test_grounding_asks_when_and_shows_the_whole_video(load, tmp_path, name, content):
    (question,) = load(name, content)
    assert (question.video_path, question.clip, question.evidence) == (str(tmp_path / "AB.mp4"), None, ((2, 6.5),))
    assert '"a fig is cut."' in question.question and (question.answer, question.asks_when) == ("2.0 to 6.5", True)
    # Their IoUs are 1, 3.5/5, 2.25/4.5 and 2/4.5. The last two name no span.
    replies = ["2 to 6.5", "From 0:03 to 0:07", "2-4.25 s", "2 to 4", "at 3 s", None]
    assert [question.is_correct(reply) for reply in replies] == [True, True, True, False, False, False]
