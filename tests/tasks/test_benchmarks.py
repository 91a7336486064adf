"""Each benchmark's layout, with invented rows, and its score against numbers worked by hand."""

import json

import pytest
from foveate.errors import InputError
from foveate.tasks import official_scores, write_submission

FRUIT = ["fig", "kiwi", "lime", "pear"]
LABELLED = [f"{letter}. {fruit}" for letter, fruit in zip("ABCD", FRUIT)]
INLINE = "Which?\n(A) fig\n(B) kiwi\n(C) lime\n(D) pear"
NEXT = "frame_count,width,height,question,answer,qid,type"


def accuracies(scores, dimension):
    return {name: tally["accuracy"] for name, tally in scores["breakdown"][dimension].items()}


def test_nextqa(write, load):
    write("map_vid_vidorID.json", {"11111111111": "0001/11111111111", "22": "0002/22"})
    nested, flat = write("NExTVideo/0001/11111111111.mp4"), write("NExTVideo/22.mp4")
    rows = ["11111111111,9,4,4,why,1,0,CW", "22,9,4,4,when,1,0,TP", "22,9,4,4,then,2,1,TN", "22,9,4,4,while,4,2,TC"]
    questions = load("val.csv", f"video,{NEXT},a0,a1,a2,a3,a4\n" + "".join(f"{row},none, x ,x,1,\n" for row in rows))
    assert [question.video_path for question in questions[:2]] == [str(nested), str(flat)]
    assert questions[0].options == ("none", "x", "x", "1", "")
    assert [question.answer for question in questions] == list("BBCE")

    scores = official_scores(questions, {"11111111111_0": "B", "22_0": "B", "22_1": "B"})
    assert (scores["benchmark"], scores["score"], scores["scored"]) == ("nextqa", 2 / 4, 4)
    assert accuracies(scores, "group") == {"causal": 1, "temporal": 1 / 3}
    assert accuracies(scores, "type") == {"CW": 1, "TC": 0, "TN": 1 / 2}
    assert write_submission(questions, {}, "unused") is None


def test_an_id_that_a_spreadsheet_rounded_is_refused(load):
    with pytest.raises(InputError, match=r"line 2: video '1\.11E\+10'.*as text"):
        load("val.csv", f"video,{NEXT},a0,a1\n1.11E+10,9,4,4,why,1,0,CW,x,y\n")


def test_open_ended_nextqa_takes_either_reference(write, load):
    write("add_reference_answer_test.json", {"22": {"0": "a kitchen"}})
    questions = load("test.csv", f"video,{NEXT}\n22,9,4,4,where,indoors,0,DL\n22,9,4,4,is it,no,1,DB\n")
    scores = official_scores(questions, {"22_0": "A kitchen.", "22_1": "yes"})
    assert scores["score"] == 1 / 2 and "WUPS" in scores["note"]


def test_nextgqa(write, load):
    write("gsub_val.json", {"22": {"duration": 30, "location": {str(qid): [[0, 4], [10, 20]] for qid in range(4)}}})
    rows = "".join(f"22,9,4,4,how many,1,{qid},CW,1,2\n" for qid in range(4))
    questions = load("val.csv", f"video_id,{NEXT},a0,a1\n{rows}")
    assert (questions[0].answer, questions[0].evidence) == ("A", ((0, 4), (10, 20)))
    # IoU 5/15, 1, 0, 0 and IoP 5/10, 1, 1, 0; the second answer is wrong.
    spans = {"22_0": (15, 25), "22_1": (0, 4), "22_2": (12, 12)}
    scores = official_scores(questions, {"22_0": "A", "22_1": "B", "22_2": "A", "22_3": "A"}, spans)
    means = {"questions": 4, "mIoU": 1 / 3, "mIoP": 2.5 / 4, "Acc@GQA": 2 / 4}
    rates = {"IoU@0.3": 2 / 4, "IoU@0.5": 1 / 4, "IoP@0.3": 3 / 4, "IoP@0.5": 3 / 4}
    assert scores["grounding"] == pytest.approx(means | rates)


def test_egoschema(write, load, tmp_path):
    write("subset_answers.json", {"u0": 0, "u1": 3})
    options = {f"option {index}": fruit for index, fruit in enumerate(FRUIT)}
    questions = load("questions.json", [{"q_uid": f"u{number}", "question": "q"} | options for number in range(3)])
    assert [question.answer for question in questions] == ["A", "D", None]
    assert load("questions.json", subset="public") == questions[:2]

    answers = {"u0": "A", "u1": None, "u2": "C"}
    scores = official_scores(questions, answers)
    assert (scores["score"], scores["scored"], scores["questions"], scores["unlabelled"]) == (1 / 2, 2, 3, 1)
    assert json.loads(write_submission(questions, answers, tmp_path).read_text()) == {"u0": 0, "u1": -1, "u2": 2}
    assert (tmp_path / "submission.csv").read_text().split() == ["q_uid,answer", "u0,0", "u1,-1", "u2,2"]

    hub = {"question_idx": "00001", "video_idx": "u1", "question": "q", "option": LABELLED, "answer": "3"}
    assert load("test.parquet", [hub]) == [questions[1]]


def test_videoespresso(write, load):
    video = write("clips/Moments/a.mp4")
    options = [f"({letter}): {fruit}" for letter, fruit in zip("ABCD", FRUIT)]
    row = {"video_path": "all_video/Moments/a.mp4", "question": "q", "options": options, "correct_answer": "(C)"}
    (question,) = load(
        "bench_hard.json", [row | {"evidence": "It is green.", "task": "Theme"}], videos=video.parents[1]
    )
    assert (question.video_path, question.options, question.answer) == (str(video), tuple(FRUIT), "C")
    assert (question.hint, load("bench_hard.json", hints=True)[0].hint) == ("", "It is green.")


def test_distractors_come_from_the_same_task_and_other_videos(load):
    rows = [
        {"video_path": f"{task}{number // 2}.mp4", "question": "q", "answer": f"{task} {number}", "task": task}
        for task in "xy"
        for number in range(8)
    ]
    questions = load("train.json", rows, distractors=3)
    for row, question in zip(rows, questions):
        assert question.options[question.letters.index(question.answer)] == row["answer"]
        same_video = {other["answer"] for other in rows if other["video_path"] == row["video_path"]}
        assert len(set(question.options) - same_video) == 3
        assert {option[0] for option in question.options} == {row["task"]}
    assert len({question.answer for question in questions}) == 4
    assert load("train.json", distractors=3) == questions != load("train.json", distractors=3, distractor_seed=1)
    with pytest.raises(InputError, match="only 15 other answers"):
        load("train.json", distractors=16)


def test_videomme(write, load):
    video = write("data/-abc.mkv")
    shared = {"video_id": "001", "domain": "Food", "sub_category": "Fruit"}
    asked = {"task_type": "Counting", "question": "Order?\n(a) cut\n(b) eat", "options": LABELLED, "answer": "B"}
    rows = [
        shared | asked | {"videoID": name, "question_id": f"001-{number}", "duration": duration}
        for number, (name, duration) in enumerate([("-abc", "short"), ("-abc", "long"), ("def", "long")])
    ]
    name = "videomme/test.parquet"
    questions = load(name, rows, videos=video.parents[1])
    assert (questions[0].video_path, questions[0].question) == (str(video), asked["question"])
    scores = official_scores(questions, {"001-0": "B", "001-1": "B", "001-2": None})
    assert (scores["score"], accuracies(scores, "duration")) == (2 / 3, {"long": 1 / 2, "short": 1})
    assert [question.id for question in load(name, subset="long")] == ["001-1", "001-2"]

    with pytest.raises(InputError, match="subtitle_dir"):
        load(name, subtitles="with")
    cues = (
        '1\n00:00:01,000 --> 00:00:02,500\n<font color="white">cut</font>\nit\n2\n01:00:00,000 --> 01:00:09,000\neat\n'
    )
    write("subtitle/-abc.srt", cues)
    subtitled, _, plain = load(name, subtitles="with")
    assert [subtitled.subtitle_at(time) for time in (0, 2.4, 3, 3601)] == ["", "cut it", "", "eat"]
    assert plain.subtitles is load(name)[0].subtitles is None

    (nested,) = load("official.json", [shared | {"duration": "short", "questions": [asked | {"question_id": "001-0"}]}])
    assert (nested.id, nested.answer, nested.categories) == ("001-0", "B", questions[0].categories)


def test_longvideobench(write, load, tmp_path):
    write("subtitles/clock.json", [{"start": "00:01:41.000", "end": "00:01:43.000", "line": "hello"}])
    write("subtitles/seconds.json", [{"timestamp": [101.0, None], "text": "hello"}])
    video = write("videos/file.mp4")
    row = {"id": "v_0", "video_id": "v", "video_path": "file.mp4", "question": "q", "subtitle_path": "clock.json"}
    row |= {"duration": 9.5, "duration_group": 15, "question_category": "T2E", "starting_timestamp_for_subtitles": 100}
    (question,) = load("lvb_val.json", [row | {"candidates": FRUIT, "correct_choice": 1}])
    assert (question.video_path, question.answer, question.usable_duration_s) == (str(video), "B", 9.5)
    assert [question.subtitle_at(time) for time in (0, 2, 9)] == ["", "hello", ""]
    assert accuracies(official_scores([question], {"v_0": "B"}), "duration_group") == {"15": 1}
    assert load("lvb_val.json", subtitles="without")[0].subtitles is None

    columns = {f"option{index}": option for index, option in enumerate([*FRUIT, "N/A"])}
    (hidden,) = load("test.parquet", [row | columns | {"subtitle_path": "seconds.json", "correct_choice": -1}])
    assert (hidden.options, hidden.answer, hidden.subtitle_at(9)) == (tuple(FRUIT), None, "hello")
    assert official_scores([hidden], {"v_0": "C"})["score"] is None
    assert json.loads(write_submission([hidden], {"v_0": "C"}, tmp_path).read_text()) == {"v_0": "C"}


def test_lvbench(load):
    qa = [
        {"uid": 1, "question": INLINE, "answer": "D", "question_type": ["x", "y"], "time_reference": "59:50-1:00:10"},
        {"uid": 2, "question": INLINE, "answer": "A", "question_type": ["y"], "time_reference": "None-03:00"},
    ]
    first, second = questions = load("video_info.meta.jsonl", {"key": "k", "type": "tv", "qa": qa})
    assert (first.question, first.options, first.video_path[-6:]) == ("Which?", tuple(FRUIT), "/k.mp4")
    assert (first.evidence, second.evidence) == (((3590, 3610),), ())
    scores = official_scores(questions, {"1": "D"})
    assert (scores["score"], accuracies(scores, "question_type")) == (1 / 2, {"x": 1, "y": 1 / 2})
    assert load("train.parquet", [row | {"video_path": "k.mp4"} for row in qa]) == questions


@pytest.mark.parametrize("name", ["validation.json", "validation.parquet"])
def test_mmvu(write, load, name):
    video = write("videos/Art/0.mp4")
    row = {"video": "https://example.invalid/videos/Art/0.mp4", "youtube_url": "", "metadata": {"subject": "Art"}}
    row |= {"question": "q", "answer": "B"}
    rows = [
        row | {"id": "v0", "question_type": "multiple-choice", "choices": {"A": "None", "B": "Na"}},
        row | {"id": "v1", "question_type": "open-ended", "choices": {"A": "", "B": ""}},
    ]
    questions = load(name, rows)
    assert [(q.video_path, q.options) for q in questions] == [(str(video), ("None", "Na")), (str(video), ())]
    scores = official_scores(questions, {"v0": "B", "v1": "C"})
    assert accuracies(scores, "question_type") == {"multiple-choice": 1, "open-ended": 0}


def test_videommmu(write, load):
    row = {"id": "dev_Art_Theory_3", "link_selected": "", "question": "q", "options": FRUIT, "answer": "B"}
    opened = row | {"options": [], "question_type": "open"}
    write("json/perception_video.json", {"Perception": {"0": row}})
    tracks = {"0": opened | {"answer": "['1/2', '0.5]"}, "1": opened | {"id": "new_Math_1"}}
    write("json/adaptation_video.json", {"Adaptation": tracks})
    fraction, letter, choice = questions = load("json")
    assert choice.video_path == fraction.video_path and choice.video_path.endswith("/Art/dev_Art_Theory_3.mp4")
    assert (letter.options, letter.answer, "end of the video" in letter.hint, choice.hint) == ((), "B", True, "")
    scores = official_scores(questions, {fraction.id: "0.5", choice.id: "B"})
    assert (scores["score"], accuracies(scores, "track")) == (2 / 3, {"adaptation": 1 / 2, "perception": 1})
    write("hub/Perception/test.parquet", [row])
    assert load("hub")[0].id == choice.id == "perception_dev_Art_Theory_3"


def test_mlvu_averages_over_tasks(write, load, caplog):
    row = {"video": "a.mp4", "duration": 9, "question": "q"}
    count = row | {"question_type": "count", "candidates": ["2", "1", "1", "None"]}
    blank = count | {"question": "", "candidates": [""] * 4, "answer": ""}
    write("json/4_count.json", [count | {"answer": "1"}, count | {"answer": "2"}, count | {"answer": "7"}, blank])
    write("json/2_needle.json", [row | {"question_type": "findNeedle", "candidates": FRUIT, "answer": "pear"}])
    write("json/9_summary.json", [row | {"question_type": "summary", "answer": "Fruit is cut."}])
    video = write("video/2_needle/a.mp4")
    questions = load("json")
    assert [question.answer for question in questions] == ["D", "B", "A", None, "A", "Fruit is cut."]
    assert questions[0].video_path.replace("/json/..", "") == str(video)
    assert "4_count_3 is not among its options" in caplog.text
    assert load("json/[24]_*.json") == questions[:5]
    scores = official_scores(questions, {"2_needle_1": "D", "4_count_1": "C", "4_count_2": "B", "4_count_3": "A"})
    assert (scores["metric"], scores["score"]) == ("M-Avg", (1 + 1 / 3) / 2)


def test_mlvu_test_set_and_hub_copy(load, tmp_path):
    row = {"video": "a.mp4", "duration": 9, "question": "q", "candidates": FRUIT, "question_type": "ego"}
    questions = load("test.json", [row | {"question_id": "E_0"}])
    submitted = json.loads(write_submission(questions, {"E_0": "D"}, tmp_path).read_text())
    assert submitted == [{"question_id": "E_0", "question_type": "ego", "option": "D"}]
    assert official_scores(questions, {})["score"] is None

    hub = {"video_name": "a.mp4", "task_type": "ego", "question": INLINE + "\n", "candidates": FRUIT, "answer": "B"}
    (question,) = load("test.parquet", [hub])
    assert (question.benchmark, question.question, question.answer) == ("mlvu", "Which?", "B")


def test_lenswalk_aliases(load):
    row = {"id": 7, "video_path_abs": "/films/a", "video_duration": 9, "question": INLINE, "golden_answer": "C"}
    (question,) = load("q.jsonl", row | {"question_type": "multiple-choice"})
    assert (question.id, question.video_path, question.options) == ("7", "/films/a.mp4", tuple(FRUIT))
    assert (question.answer, question.benchmark, question.usable_duration_s) == ("C", None, None)


def test_mvbench_gives_bounds_and_reads_a_number_as_text(write, load):
    row = {"video": "a.mp4", "question": "q", "candidates": ["2", "3", "1", "0"], "answer": "3"}
    write("json/moving_count.json", [row, row | {"answer": "1"}])
    write("json/action_sequence.json", [row | {"start": 1.5, "end": 17.0}])
    write("json/episodic_reasoning.json", [row | {"video": "s1", "start": 4, "end": 9, "fps": 3, "show_name": "x"}])
    video = write("video/star/Charades_v1_480/a.mp4")
    frame = write("video/tvqa/frames_fps3_hq/s1/00001.jpg")
    sequence, episode, three, one = load("json")
    assert (sequence.clip, episode.clip, episode.frame_rate, three.clip) == ((1.5, 17), (4, 9), 3, None)
    assert video.samefile(sequence.video_path) and frame.parent.samefile(episode.video_path)
    assert (three.answer, one.answer, one.benchmark, one.categories) == (
        "B",
        "C",
        "mvbench",
        (("task", "moving_count"),),
    )


def test_star(load):
    choices = [{"choice_id": number, "choice": fruit, "choice_program": []} for number, fruit in enumerate(FRUIT)]
    row = {"question_id": "Sequence_T1_4", "question": "q", "video_id": "AB", "start": 11.0, "end": 19.5}
    (question,) = load("STAR_val.json", [row | {"answer": "lime", "choices": choices, "situations": {"1": {}}}])
    assert (question.options, question.answer, question.clip) == (tuple(FRUIT), "C", (11, 19.5))
    assert (question.video_path[-7:], question.categories) == ("/AB.mp4", (("type", "Sequence"),))


@pytest.mark.parametrize("labels", [("A.", "B."), ("Caption A:", "Caption B:"), ("Option 1:", "Option 2:")])
def test_tempcompass(load, labels):
    row = {"question": "Which?\n{} It rises.\n{} It falls.".format(*labels), "answer": f"{labels[1]} It falls"}
    (question,) = load("test.json", {"10_reverse": {"direction": [row]}})
    assert (question.question, question.options, question.answer) == ("Which?", ("It rises.", "It falls."), "B")
    assert (question.video_path[-15:], question.categories) == ("/10_reverse.mp4", (("dim", "direction"),))
    assert load("test.parquet", [row | {"video_id": "10_reverse", "dim": "direction"}]) == [question]


def test_tempcompass_captions_are_open_ended(load):
    row = {"question": "Write one.\nInformation A: x\nInformation B: y\nGenerated Caption:", "answer": "B. y"}
    (question,) = load("captioning.json", {"10": {"action": [row]}})
    assert (question.question, question.options, question.answer) == (row["question"], (), "y")


def test_the_hubs_nextqa_has_its_second_reference_in_a_column(load):
    row = {"video": "1", "frame_count": 9, "question": "q", "answer": "sofa", "qid": 1, "type": "DL"}
    assert load("test.parquet", [row | {"additional_ref_answer": "couch"}])[0].references == ("sofa", "couch")


def test_vlmevalkits_tables(write, load):
    header = "task_type\tprefix\tduration\tvideo\tquestion\tanswer\tcandidates\tindex\n"
    video = write("MLVU/video/4_count/a.mp4")
    (count,) = load("MLVU_MCQ.tsv", header + "count\t./MLVU/video/4_count\t9\ta.mp4\tq\t1\t['3', '2', '1']\t7\n")
    assert (count.id, count.benchmark, count.video_path, count.answer) == ("7", "mlvu", str(video), "C")

    header = (
        "index\tvideo\tvideo_path\tduration\tcandidates\tsub_category\ttask_type\tsubtitle_path\tquestion\tanswer\n"
    )
    write("subtitle/y.srt")
    (plain,) = load("Video-MME.tsv", header + f"0\ty\t./video/y.mp4\tlong\t{LABELLED}\tx\tz\t./subtitle/y.srt\tq\tB\n")
    assert (plain.benchmark, plain.options, plain.subtitles) == ("videomme", tuple(FRUIT), None)
    assert load("Video-MME.tsv", subset="long", subtitles="with")[0].subtitles.path.endswith("/subtitle/y.srt")

    header = "task_type\tprefix\tdata_type\tbound\tstart\tend\tvideo\tquestion\tanswer\tcandidates\tindex\n"
    rows = f"Action Sequence\tp\tvideo\tTrue\t1.5\t4.0\ta.mp4\tq\tfig\t{FRUIT}\t0\n"
    rows += f"Fine-grained Pose\tp\tvideo\tFalse\t\t\ta.mp4\tq\tpear\t{FRUIT}\t1\n"
    assert [(q.clip, q.answer) for q in load("MVBench.tsv", header + rows)] == [((1.5, 4), "A"), (None, "D")]


def test_a_question_about_a_stream_sees_nothing_after_its_moment(load):
    asked = {"question": "q", "options": FRUIT}
    streaming = {"video_path": "a.mp4", "time": "[0:00:00 - 0:01:00]"}
    streaming["questions"] = [asked | {"time_stamp": "00:01:04", "task_type": "x", "answer": "D"}]
    ovo = asked | {"id": 0, "task": "EPM", "video": "a.mp4", "realtime": 215, "answer": "A lime", "gt": 2}
    questions = load("questions_real.json", [streaming]) + load("ovo_bench.json", [ovo])
    assert [(question.clip, question.answer) for question in questions] == [((0, 64), "D"), ((0, 215), "C")]


def test_ovo_benchs_rows_that_ask_at_several_moments_are_never_shown_the_whole_video(load):
    row = {"id": 0, "task": "EPM", "video": "a.mp4", "realtime": 5, "question": "q", "options": FRUIT, "gt": 0}
    forward = {"id": 1, "task": "CRR", "video": "a.mp4", "question": "q", "answer": "x", "test_info": [{"realtime": 4}]}
    with pytest.raises(InputError, match="item 2: gt is missing"):
        load("ovo.json", [row, forward])
    assert [question.id for question in load("ovo.json", skip_bad_rows=True)] == ["0"]


def test_cgbench_clues_are_evidence_and_no_clip(load):
    row = {"qid": 3, "video_uid": "v", "question": "q", "choices": FRUIT, "answer": "kiwi", "right_answer": "B"}
    (question,) = load("cgbench.json", [row | {"clue_intervals": [[9, 11]]}])
    assert (question.answer, question.evidence, question.clip) == ("B", ((9, 11),), None)
