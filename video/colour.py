"""Convert a frame's colours to those of an ordinary screen, which has BT.709's primaries and no HDR.

FFmpeg converts every pixel and compresses the highlights. PyAV's FFmpeg lacks the filter that would undo an HDR curve
(zscale), so the curves are in a lookup table. swscale's own colour management is no substitute: it takes seconds to
start, and it either clips all that is brighter than paper or turns paper grey.
"""

import threading
from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, VideoReformatter

from .filtering import apply_filter

_UNTAGGED = (2, 3)
"""FFmpeg's values for a YUV matrix that is unspecified, or reserved."""
_HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_TO_BT709: dict[int, list[list[float]]] = {
    # ITU-R BT.2407, section 2.2
    ColorPrimaries.BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    # Display P3
    ColorPrimaries.SMPTE432: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
"""For each wide gamut, the matrix that converts its linear light."""
_WHITE_NITS = 203
"""How bright paper is in HDR (ITU-R BT.2408)."""
_PEAK_NITS = 1000
_KNEE = 0.5
"""Light up to this share of white is left as it is, and the rest is compressed."""
_GAMMA = 2.4
_HALD_LEVEL = 8
"""The lookup table is a square picture with sides of this number cubed, and has this number squared steps a channel."""

_per_thread = threading.local()


def to_rgb(frame: av.VideoFrame, size: tuple[int, int]) -> np.ndarray:
    """Return the frame at this width and height, as RGB uint8."""
    # Each thread keeps its converter, because setting one up costs more than converting a small frame.
    if not hasattr(_per_thread, "reformatter"):
        _per_thread.reformatter = VideoReformatter()
    reformatter: VideoReformatter = _per_thread.reformatter
    matrix = _assumed_matrix(frame) if frame.colorspace in _UNTAGGED else None
    if frame.color_trc not in _HDR_CURVES and frame.color_primaries not in _TO_BT709:
        return reformatter.reformat(frame, *size, "rgb24", src_colorspace=matrix, threads=1).to_ndarray()
    # The format is a packed one, because in a planar one `haldclut` mixes up the channels.
    signal = reformatter.reformat(frame, *size, "rgb48le", src_colorspace=matrix, threads=1)
    table = av.VideoFrame.from_ndarray(_lookup_table(frame.color_trc, frame.color_primaries), "rgb48le")
    table.pts = signal.pts = 0
    shown = apply_filter("haldclut", "interp=tetrahedral", signal, table)
    return np.right_shift(shown.to_ndarray(), 8).astype(np.uint8)


def _assumed_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Return the YUV matrix that players assume where none is tagged. None leaves FFmpeg's, which is BT.601."""
    if frame.color_trc in _HDR_CURVES or frame.color_primaries == ColorPrimaries.BT2020:
        return Colorspace.BT2020
    short_side, long_side = sorted((frame.width, frame.height))
    is_hd = long_side >= 1280 or short_side > 576
    return Colorspace.ITU709 if is_hd else None


@cache
def _lookup_table(curve: int, primaries: int) -> np.ndarray:
    """Return what to show for each colour of the signal, as the RGB uint16 picture that `haldclut` takes."""
    steps = np.linspace(0, 1, _HALD_LEVEL**2)
    blue, green, red = np.meshgrid(steps, steps, steps, indexing="ij")
    signal = np.stack([red, green, blue], axis=-1).reshape(_HALD_LEVEL**3, _HALD_LEVEL**3, 3)

    light = _linear_light(signal, curve)
    if primaries == ColorPrimaries.UNSPECIFIED:  # Only HDR gets here without primaries.
        primaries = ColorPrimaries.BT2020
    if primaries in _TO_BT709:
        light = np.maximum(light @ np.transpose(_TO_BT709[primaries]), 0)
    if curve in _HDR_CURVES:
        light = _compress_highlights(light)
    return np.round(65535 * np.minimum(light, 1) ** (1 / _GAMMA)).astype(np.uint16)


def _linear_light(signal: np.ndarray, curve: int) -> np.ndarray:
    """Return the light that a signal from 0 to 1 stands for, where white is 1. The HDR curves are ITU-R BT.2100's."""
    if curve == ColorTrc.SMPTE2084:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        return 10_000 * ratio ** (1 / 0.1593017578125) / _WHITE_NITS
    if curve == ColorTrc.ARIB_STD_B67:
        dark = signal**2 / 3
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, dark, bright)
        # HLG's system gamma goes on each channel, as in zscale. The standard puts it on the luminance.
        return _PEAK_NITS * scene**1.2 / _WHITE_NITS
    return signal**_GAMMA


def _compress_highlights(light: np.ndarray) -> np.ndarray:
    frame = av.VideoFrame.from_ndarray(light.astype(np.float32), "gbrpf32le")
    frame.color_trc = ColorTrc.LINEAR
    options = f"tonemap=mobius:param={_KNEE}:peak={_PEAK_NITS / _WHITE_NITS}:desat=0"
    return apply_filter("tonemap", options, frame).to_ndarray()
