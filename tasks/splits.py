"""Question sets made from others: a held-out part, and a control with the wrong videos."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

from ..env import Question
from ..errors import InputError

VideoOf = Callable[[Question], str]
"""Names a question's video. Questions with the same name count as being about one video."""
_PATH_OF = attrgetter("video_path")
_FOOTAGE = ("video_path", "subtitles", "clip", "usable_duration_s", "frame_rate")


def hold_out(
    questions: Sequence[Question], wanted: float, seed: int, video_of: VideoOf = _PATH_OF
) -> tuple[list[Question], list[Question]]:
    """The questions to train on, and about `wanted` others. No video has questions on both sides."""
    own_videos = [video_of(question) for question in questions]
    counts = Counter(own_videos)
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
    training = [question for question, video in zip(questions, own_videos) if video not in held_videos]
    held_out = [question for question, video in zip(questions, own_videos) if video in held_videos]
    return training, held_out


def with_swapped_videos(
    questions: Sequence[Question], spare: Sequence[Question] = (), video_of: VideoOf = _PATH_OF
) -> list[Question]:
    """Each question about another one's video. A policy that still scores well is not using what it sees.

    `spare` lends a video if the questions all share one.
    """
    by_video = {video_of(question): question for question in questions}
    if len(by_video) == 1:
        by_video |= {video_of(question): question for question in spare}
    videos = list(by_video)
    following = dict(zip(videos, videos[1:] + videos[:1]))
    swapped = []
    for question in questions:
        other = by_video[following[video_of(question)]]
        footage = {name: getattr(other, name) for name in _FOOTAGE}
        # Evidence describes the question's own video, but where it is the answer, it must stay to be scored against.
        swapped.append(replace(question, evidence=question.evidence if question.asks_when else (), **footage))
    return swapped
