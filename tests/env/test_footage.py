"""A question's clip, folder of frames or still is a whole video to the policy and its tools."""

import json
import math
import random
from dataclasses import replace

import pytest
from clips import index_of, picture
from foveate.env import EnvConfig, Frame, Question, VideoEnv, VideoError, video_of, write_video
from foveate.video.subtitles import Subtitles
from PIL import Image

RATE = 4
COUNT = 240


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A minute of video whose frames show their index, as a file and as a folder of frames."""
    folder = tmp_path_factory.mktemp("footage")
    write_video(folder / "a.mp4", map(picture, range(COUNT)), RATE, gop=20)
    (folder / "frames").mkdir()
    for index in range(COUNT):
        Image.fromarray(picture(index)).save(folder / "frames" / f"{index + 1}.png")
    return folder


@pytest.fixture(params=["a.mp4", "frames"])
def question(request, folder):
    return Question(id="1", video_path=str(folder / request.param), question="q", frame_rate=RATE)


def indices(observation):
    return [index_of(frame.pixels()) for frame in observation.frames]


def test_a_clip_is_a_whole_video_with_its_own_subtitles(question, tmp_path):
    (tmp_path / "a.srt").write_text("00:00:01,000 --> 00:00:02,000\nEarly\n\n00:01:42,000 --> 00:01:43,000\nInside\n")
    subtitles = Subtitles(str(tmp_path / "a.srt"), offset_s=60)
    env = VideoEnv([replace(question, clip=(41.5, 49.0), subtitles=subtitles)])
    observation, _ = env.reset()
    assert [frame.time_s for frame in observation.frames] == [1, 4, 6]
    assert indices(observation) == [42.5 * RATE, 45.5 * RATE, 47.5 * RATE]
    assert "7.5 s" in observation.text and "(1.0 s):\nSubtitle: Inside" in observation.text
    assert len(env.state.timeline) == 8


def test_tools_reach_the_whole_clip_and_nothing_else(question):
    env = VideoEnv([replace(question, clip=(10, 12))], EnvConfig(agent="lenswalk", tools=("focus", "crop")))
    env.reset()

    def call(name, **arguments):
        request = json.dumps({"name": name, "arguments": arguments})
        return env.step(f"<think>x</think><subjects>none</subjects><tool_call>{request}</tool_call>")

    assert indices(call("focus", start_s=0, end_s=60, frames=8)[0]) == list(range(40, 48))
    assert indices(call("crop", time_s=2, box=[0, 0, 1, 1])[0]) == [47]
    assert call("focus", start_s=10, end_s=12)[-1]["action"].reason == "bad_arguments"


def test_a_clip_runs_from_the_frame_at_its_start_to_the_last_before_its_end(question):
    rng = random.Random(0)
    for _ in range(20):
        start = rng.randrange(480)  # In eighths of a second, so half a frame each.
        end = rng.choice([start + 1, start + rng.randrange(1, 99), math.inf])
        video = video_of(replace(question, clip=(start / 8, end / 8)))
        end = min(end, 480)
        assert video.duration_s == (end - start) / 8
        (appears_s, first), (_, last) = video.timed_frames_at([-1, video.duration_s])
        assert (appears_s, index_of(first), index_of(last)) == (0, start // 2, (end - 1) // 2)


@pytest.mark.parametrize("clip", [(60, 70), (1500, math.inf)])
def test_a_clip_that_holds_nothing_is_a_named_error(question, clip):
    with pytest.raises(VideoError, match=f"{question.video_path}: the clip from {clip[0]} s .* none of its 60 s"):
        VideoEnv([replace(question, clip=clip)]).reset()


def test_frames_of_other_clips_and_rates_are_other_frames(folder):
    question = Question(id="1", video_path=str(folder / "frames"), question="q", frame_rate=RATE)
    changes = [{}, {"clip": (1, 9)}, {"clip": (2, 9)}, {"frame_rate": 2}]
    assert len({Frame(video_of(replace(question, **change)), 1.0) for change in changes}) == len(changes)


@pytest.mark.parametrize("times", [{"clip": (1, 2)}, {"evidence": ((1, 2),)}, {"subtitles": Subtitles("a.srt")}])
def test_times_in_seconds_need_a_folders_frame_rate(folder, times):
    question = Question(id="1", video_path=str(folder / "frames"), question="q")
    assert video_of(question).duration_s == COUNT
    with pytest.raises(VideoError, match="frame_rate"):
        video_of(replace(question, **times))


@pytest.mark.parametrize("agent", ["revise", "uniform"])
def test_a_still_is_shown_once(folder, agent):
    question = Question(id="1", video_path=str(folder / "frames" / "8.png"), question="q")
    observation, _ = VideoEnv([question], EnvConfig(agent=agent)).reset()
    assert indices(observation) == [7] and observation.must_answer
