import pytest
from foveate.env import InputError, Question
from foveate.tasks.splits import hold_out, with_swapped_videos
from hypothesis import given, settings
from hypothesis import strategies as st

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
VIDEOS = st.lists(st.integers(0, 12), min_size=2, max_size=60).filter(lambda videos: len(set(videos)) > 1)


def about(videos):
    return [
        Question(id=str(n), video_path=f"{video}.mp4", question="?", usable_duration_s=video, evidence=((0, 1),))
        for n, video in enumerate(videos)
    ]


@quick
@given(VIDEOS, st.floats(0, 70), st.integers(0, 9))
def test_no_video_is_on_both_sides_and_no_question_is_lost(videos, wanted, seed):
    training, held_out = hold_out(about(videos), wanted, seed)
    assert training and held_out and sorted(int(q.id) for q in training + held_out) == list(range(len(videos)))
    assert not {q.video_path for q in training} & {q.video_path for q in held_out}


def test_about_as_many_are_held_out_as_are_wanted():
    assert [len(hold_out(about([*range(20)] * 5), wanted, 0)[1]) for wanted in (1, 10, 12, 13)] == [5, 10, 10, 15]
    with pytest.raises(InputError, match="at least two videos"):
        hold_out(about([1, 1]), 1, 0)


@quick
@given(VIDEOS)
def test_no_question_keeps_its_video_in_a_swap(videos):
    for question, swapped in zip(about(videos), with_swapped_videos(about(videos)), strict=True):
        assert swapped.video_path != question.video_path and swapped.video_path == f"{swapped.usable_duration_s}.mp4"
        assert (swapped.id, swapped.evidence) == (question.id, ())


def test_questions_about_one_video_borrow_another():
    assert {q.video_path for q in with_swapped_videos(about([1, 1]), spare=about([1, 2]))} == {"2.mp4"}


def test_a_swap_takes_the_other_videos_clip():
    questions = [Question(id=str(n), video_path=f"{n}.mp4", question="?", clip=(n, n + 1)) for n in range(3)]
    assert [(q.video_path, q.clip) for q in with_swapped_videos(questions)][1:] == [
        ("2.mp4", (2, 3)),
        ("0.mp4", (0, 1)),
    ]
