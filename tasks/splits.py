"""Question sets made from others: a held-out part, and a control with the wrong videos."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..env import Question
from ..errors import InputError


def hold_out(questions: Sequence[Question], wanted: float, seed: int) -> tuple[list[Question], list[Question]]:
    """The questions to train on, and about `wanted` others. No video has questions on both sides."""
    counts = Counter(question.video_path for question in questions)
    if len(counts) < 2:
        raise InputError("training needs questions about at least two videos, as one is held out; add more to data")
    videos = list(counts)
    random.Random(seed).shuffle(videos)
    held_videos = {videos[0]}
    held_count = counts[videos[0]]
    for video in videos[1:-1]:
        if held_count + counts[video] / 2 > wanted:
            break
        held_videos.add(video)
        held_count += counts[video]
    training = [question for question in questions if question.video_path not in held_videos]
    held_out = [question for question in questions if question.video_path in held_videos]
    return training, held_out


def with_swapped_videos(questions: Sequence[Question], spare: Sequence[Question] = ()) -> list[Question]:
    """Each question about another one's video. A policy that still scores well is not using what it sees.

    `spare` lends a video if the questions all share one.
    """
    by_video = {question.video_path: question for question in questions}
    if len(by_video) == 1:
        by_video |= {question.video_path: question for question in spare}
    videos = sorted(by_video)
    following = dict(zip(videos, videos[1:] + videos[:1]))
    swapped = []
    for question in questions:
        other = by_video[following[question.video_path]]
        footage = {"subtitles": other.subtitles, "usable_duration_s": other.usable_duration_s}
        swapped.append(replace(question, video_path=other.video_path, evidence=(), **footage))
    return swapped
