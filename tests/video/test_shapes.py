"""Frames whose size or pixel aspect changes midway, and interlaced ones."""

import json
from fractions import Fraction

import av
import numpy as np
import pytest
from foveate.env import EnvConfig, Frame, Question, Video, VideoEnv

PART_S = 4


def write_discs(path, codec, sizes, aspects=None):
    """Write a white disc for four seconds at each size, as a recorder does whose source changes."""
    with av.open(path, "w") as container:
        stream = None
        for part, (width, height) in enumerate(sizes):
            aspect = aspects[part] if aspects else Fraction(1)
            y, x = np.ogrid[:height, :width]
            inside = ((x - width / 2) * float(aspect)) ** 2 + (y - height / 2) ** 2 < (min(width, height) / 3) ** 2
            encoder = av.CodecContext.create(codec, "w")
            encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
            encoder.time_base, encoder.framerate = Fraction(1, 5), 5
            encoder.sample_aspect_ratio, encoder.max_b_frames, encoder.gop_size = aspect, 0, 10
            stream = stream or container.add_mux_stream(encoder.codec.canonical_name, 5, width=width, height=height)
            packets = []
            for index in range(5 * PART_S):
                frame = av.VideoFrame.from_ndarray(inside.astype(np.uint8) * 255, "gray")
                frame.pts = 5 * PART_S * part + index
                packets += encoder.encode(frame)
            for packet in packets + encoder.encode(None):
                packet.stream = stream
                container.mux(packet)
    return path


def disc_of(image):
    white = image[..., 0] > 128
    return white.any(axis=0).sum(), white.any(axis=1).sum()


@pytest.mark.parametrize(
    ("name", "codec", "sizes"),
    [
        ("turned.webm", "libvpx", [(160, 90), (90, 160)]),
        ("turned.mp4", "libx264", [(90, 160), (160, 90)]),
        ("window.ts", "libx264", [(160, 120), (240, 90)]),
        ("sharper.webm", "libvpx", [(80, 48), (160, 96), (480, 270)]),
    ],
)
def test_each_frame_has_its_own_size(name, codec, sizes, tmp_path):
    video = Video(write_discs(tmp_path / name, codec, sizes))
    for part, size in enumerate(sizes):
        frame = Frame(video, PART_S * part + 1)
        assert frame.size == frame.pixels().shape[1::-1] == size
        assert disc_of(frame.pixels()) == pytest.approx([min(size) * 2 / 3] * 2, abs=2)
    assert video.size == sizes[0]
    assert video.clip(PART_S, 2 * PART_S).size == sizes[1]


def test_a_size_that_only_the_middle_has_keeps_its_proportions(tmp_path):
    video = Video(write_discs(tmp_path / "a.webm", "libvpx", [(160, 90), (90, 160), (160, 90)]))
    assert video.frames_at([6])[0].shape == (160, 90, 3)
    frame = Frame(video, 6)
    assert frame.size == frame.pixels().shape[1::-1]
    wide, high = disc_of(frame.pixels())
    assert wide == pytest.approx(high, abs=1) and high > 30


@pytest.mark.parametrize("codec", ["mpeg2video", "libx264"])
def test_a_broadcast_that_goes_from_4_3_to_16_9(codec, tmp_path):
    video = Video(write_discs(tmp_path / "a.ts", codec, [(128, 96)] * 2, [Fraction(1), Fraction(4, 3)]))
    for time_s, size in {1: (128, 96), 6: (171, 96)}.items():
        frame = Frame(video, time_s)
        assert frame.size == frame.pixels().shape[1::-1] == size
        assert disc_of(frame.pixels()) == pytest.approx((64, 64), abs=2)


def test_a_crop_is_a_share_of_its_own_frame(tmp_path):
    path = write_discs(tmp_path / "a.webm", "libvpx", [(160, 90), (90, 160)])
    env = VideoEnv([Question(id="1", video_path=str(path), question="q")], EnvConfig(agent="lenswalk", tools=("crop",)))
    env.reset()
    call = json.dumps({"name": "crop", "arguments": {"time_s": 6, "box": [0, 0.5, 1, 1]}})
    observation, *_ = env.step(f"<think>x</think><tool_call>{call}</tool_call>")
    [frame] = observation.frames
    assert frame.size == frame.pixels().shape[1::-1] == (90, 80)


def test_interlaced_video_shows_one_moment_and_no_comb(tmp_path):
    fields = np.zeros((64, 128), np.uint8)
    fields[0::2, 16:48] = fields[1::2, 80:112] = 255  # A bar has moved from one field to the next.
    with av.open(path := tmp_path / "a.ts", "w") as container:
        stream = container.add_stream("libx264", 25, {"x264-params": "tff=1", "qp": "1"})
        stream.codec_context.width, stream.codec_context.height = 128, 64
        for _ in range(25):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(fields, "gray")))
        container.mux(stream.encode())
    inner_rows = Video(path).frames_at([0.04])[0][4:-4]
    assert {tuple(row) for row in (inner_rows[:, [32, 96], 0] > 128).tolist()} in ({(True, False)}, {(False, True)})
