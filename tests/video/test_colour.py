import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from clips import index_of, write_clip
from foveate.env import Video, VideoError

COLOURS = [(200, 30, 30), (30, 200, 30), (60, 110, 200), (128, 128, 128), (40, 40, 40), (0, 0, 0)]
KR_KB = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
FROM_BT709 = {
    ColorPrimaries.BT2020: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    ColorPrimaries.SMPTE432: [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]],
}
HLG = ColorTrc.ARIB_STD_B67
PQ = ColorTrc.SMPTE2084


def encode_light(light, curve):
    """Apply a transfer curve to linear light, in which white is 1, or 203 nits in HDR."""
    if curve == PQ:
        power = (light * 203 / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    if curve == HLG:
        scene = (light * 203 / 1000) ** (1 / 1.2)
        bright = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    return light ** (1 / 2.4)


def shown(path, signal, matrix, size=(192, 32), bits=8, **tags):
    """Write one lossless frame with a stripe for each R'G'B' colour, and return the stripes as they are read."""
    kr, kb = KR_KB[matrix]
    red, green, blue = np.transpose(signal)
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    planes = [16 + 219 * luma, 128 + 112 * (blue - luma) / (1 - kb), 128 + 112 * (red - luma) / (1 - kr)]
    width, height = size
    pix_fmt, dtype = ("yuv420p", np.uint8) if bits == 8 else ("yuv420p10le", np.uint16)
    frame = av.VideoFrame(width, height, pix_fmt)
    for plane, values in zip(frame.planes, planes):
        stripes = np.arange(plane.width) * len(signal) // plane.width
        rows = np.frombuffer(plane, dtype).reshape(plane.height, -1)
        rows[:, : plane.width] = np.round(values * 2 ** (bits - 8))[stripes]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 1, {"qp": "0", "preset": "ultrafast"})
        for name, value in {"width": width, "height": height, "pix_fmt": pix_fmt, **tags}.items():
            setattr(stream.codec_context, name, value)
        container.mux(stream.encode(frame) + stream.encode())
    [image] = Video(path).frames_at([0])
    middles = (2 * np.arange(len(signal)) + 1) * width // (2 * len(signal))
    return image[height // 2, middles].astype(int)


@pytest.mark.parametrize(
    ("size", "matrix"),
    [((1280, 720), "bt709"), ((720, 1280), "bt709"), ((1280, 536), "bt709"), ((960, 720), "bt709")]
    + [(size, "bt601") for size in ((720, 576), (1024, 576), (360, 640), (480, 854))],
)
def test_untagged_video_has_the_matrix_that_is_usual_at_its_size(size, matrix, tmp_path):
    assert np.abs(shown(tmp_path / "a.mp4", np.divide(COLOURS, 255), matrix, size) - COLOURS).max() <= 4


@pytest.mark.parametrize(
    ("matrix", "tags"),
    [("bt601", {"colorspace": 6}), ("bt709", {"colorspace": 3, "color_trc": 3, "color_primaries": 3})],
    ids=["bt601", "reserved"],
)
def test_a_tag_holds_in_hd_unless_it_is_reserved(matrix, tags, tmp_path):
    assert np.abs(shown(tmp_path / "a.mp4", np.divide(COLOURS, 255), matrix, (1280, 64), **tags) - COLOURS).max() <= 4


@pytest.mark.parametrize(
    ("curve", "primaries", "matrix", "tags"),
    [
        (HLG, ColorPrimaries.BT2020, "bt2020", {"colorspace": 9}),
        (PQ, ColorPrimaries.BT2020, "bt2020", {"colorspace": 9}),
        (PQ, ColorPrimaries.BT2020, "bt2020", {"color_primaries": ColorPrimaries.UNSPECIFIED}),
        (ColorTrc.BT2020_10, ColorPrimaries.BT2020, "bt2020", {"colorspace": 9}),
        (ColorTrc.BT709, ColorPrimaries.SMPTE432, "bt709", {"colorspace": 1}),
    ],
    ids=["hlg", "pq", "pq_and_no_other_tag", "bt2020_without_hdr", "display_p3"],
)
def test_hdr_and_wide_gamuts_show_the_colours_that_were_filmed(curve, primaries, matrix, tags, tmp_path):
    light = np.divide(COLOURS, 255) ** 2.4 @ np.transpose(FROM_BT709[primaries])
    tags = {"color_trc": curve, "color_primaries": primaries} | tags
    got = shown(tmp_path / "a.mov", encode_light(light, curve), matrix, bits=10, **tags)
    assert np.abs(got - COLOURS).max() <= 8


@pytest.mark.parametrize("curve", [HLG, PQ])
def test_hdr_highlights_stay_distinct_and_white_stays_bright(curve, tmp_path):
    light = np.repeat([[203], [300], [500], [1000]], 3, axis=1) / 203
    tags = {"color_trc": curve, "color_primaries": ColorPrimaries.BT2020, "colorspace": 9}
    greys = shown(tmp_path / "a.mov", encode_light(light, curve), "bt2020", bits=10, **tags)
    assert np.ptp(greys, axis=1).max() <= 1
    assert greys[0, 0] >= 220 and greys[-1, 0] >= 253 and np.diff(greys[:, 0]).min() >= 4


def test_a_matrix_that_ffmpeg_cannot_convert_is_named(tmp_path):
    with pytest.raises(VideoError, match="cannot convert its colours"):
        shown(tmp_path / "a.mp4", np.divide(COLOURS, 255), "bt2020", colorspace=10)


def as_dolby_vision(path, profile, compatibility):
    """Put Dolby's configuration box in place of a box of the same size that the reader does not need."""
    data = path.read_bytes()
    start = data.index(b"btrt") - 4
    size = int.from_bytes(data[start : start + 4])
    record = bytes([1, 0, profile << 1, 0b101, compatibility << 4])
    path.write_bytes(data[: start + 4] + b"dvcC" + record.ljust(size - 8, b"\0") + data[start + size :])
    return path


def test_dolby_vision_is_read_only_where_its_base_layer_has_the_right_colours(tmp_path):
    iphone = as_dolby_vision(write_clip(tmp_path / "iphone.mp4", count=2), profile=8, compatibility=4)
    assert index_of(Video(iphone).frames_at([1])[0]) == 1
    streamed = as_dolby_vision(write_clip(tmp_path / "streamed.mp4", count=2), profile=5, compatibility=0)
    with pytest.raises(VideoError, match="Dolby Vision"):
        Video(streamed)
