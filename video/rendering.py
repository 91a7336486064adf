"""Turn a decoded frame into the pixels that a player shows."""

from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

from .colour import to_rgb
from .filtering import apply_filter

Size = tuple[int, int]
"""Width and height in pixels."""


class Shape(NamedTuple):
    stored: Size
    """In square pixels, before any rotation."""
    displayed: Size


class _Orientation(NamedTuple):
    transposed: bool = False
    mirror_x: bool = False
    mirror_y: bool = False


def render(frame: av.VideoFrame, pixel_aspect: Fraction) -> np.ndarray:
    """Return the frame upright and in proportion, as RGB uint8 [height, width, 3]."""
    orientation = _orientation(frame)
    if frame.interlaced_frame:
        frame = apply_filter("yadif", "mode=send_frame", frame)
    image = to_rgb(frame, square_size(frame.width, frame.height, pixel_aspect))
    if orientation.transposed:
        image = image.transpose(1, 0, 2)
    if orientation.mirror_x:
        image = image[:, ::-1]
    if orientation.mirror_y:
        image = image[::-1]
    return np.ascontiguousarray(image)


def shape_of(frame: av.VideoFrame, pixel_aspect: Fraction) -> Shape:
    """Return the size that `render` would give, without its work."""
    width, height = square_size(frame.width, frame.height, pixel_aspect)
    displayed = (height, width) if _orientation(frame).transposed else (width, height)
    return Shape((width, height), displayed)


def square_size(width: int, height: int, pixel_aspect: Fraction) -> Size:
    return max(round(width * pixel_aspect), 1), height


def _orientation(frame: av.VideoFrame) -> _Orientation:
    """Read quarter turns and mirroring from FFmpeg's 3 x 3 display matrix."""
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return _Orientation()
    # The matrix moves the point (x, y) to (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(display_matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return _Orientation(transposed=True, mirror_x=c < 0, mirror_y=b < 0)
    return _Orientation(mirror_x=a < 0, mirror_y=d < 0)
