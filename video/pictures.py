"""Read a still, or a folder of frames, as a video. Pillow decodes the pictures."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from .errors import VideoError, unreadable
from .folders import PICTURE_SUFFIXES, frame_names
from .rendering import Size

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "AVIF")
"""Pillow goes by a file's contents, and for some of its other formats it would run an outside program."""
_ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF")
"""The further pictures in a JPEG or a TIFF file are previews or pages."""
_QUARTER_TURNS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""


class Pictures:
    """Picture `i` is on screen from `i / frame_rate` seconds until the next."""

    def __init__(self, path: Path, frame_rate: float) -> None:
        if path.is_dir():
            self._folder = str(path.absolute())
            self._names = frame_names(path)
        else:
            self._folder = str(path.absolute().parent)
            self._names = [path.name]
        self._frame_rate = frame_rate
        self.duration_s = len(self._names) / frame_rate
        self._sizes = {0: _read_size(self._file(0))}

    def read(self, times_s: list[float]) -> list[tuple[float, np.ndarray]]:
        """Return the picture on screen at each time, and when it first appears."""
        indices = [self._index(time_s) for time_s in times_s]
        images = {index: _read_pixels(self._file(index)) for index in sorted(set(indices))}
        return [(index / self._frame_rate, images[index]) for index in indices]

    def size_at(self, time_s: float) -> Size:
        index = self._index(time_s)
        if index not in self._sizes:
            try:
                self._sizes[index] = _read_size(self._file(index))
            except VideoError:  # Reading the picture will name the cause.
                self._sizes[index] = self._sizes[0]
        return self._sizes[index]

    def file_at(self, time_s: float) -> str:
        return self._file(self._index(time_s))

    def _index(self, time_s: float) -> int:
        return min(int(time_s * self._frame_rate), len(self._names) - 1)

    def _file(self, index: int) -> str:
        return os.path.join(self._folder, self._names[index])


def is_still(path: Path) -> bool:
    """Whether a file is one picture. An animation is a video file like any other."""
    if not path.name.lower().endswith(PICTURE_SUFFIXES):
        return False
    with _opened(str(path)) as image:
        return not (image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False))


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise unreadable(path, error.strerror, "Check the file and its permissions") from error
        cause = "the image is damaged, too large, or in a format that is not read, such as HEIC"
        raise unreadable(path, cause, "Copy it again, or convert it to JPEG or PNG") from error


def _read_size(path: str) -> Size:
    with _opened(path) as image:
        width, height = image.size
        # Pillow gives a TIFF's size as displayed, and any other's as stored.
        if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS:
            return height, width
        return width, height


def _read_pixels(path: str) -> np.ndarray:
    """Return the picture as a viewer shows it: upright, in sRGB, and on white where it is transparent."""
    with _opened(path) as image:
        profile = image.info.get("icc_profile")
        ImageOps.exif_transpose(image, in_place=True)
        image = _in_8_bits(image)
        alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
        rgb = _in_srgb(image, profile)
        if alpha is not None:
            rgb = Image.composite(rgb, Image.new("RGB", rgb.size, "white"), alpha)
        return np.array(rgb)


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion would clip to white."""
    if not image.mode.startswith("I"):
        return image
    high_bytes = np.asarray(image).clip(0, 65535) >> 8
    return Image.fromarray(high_bytes.astype(np.uint8))


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")  # Pillow warns of a transparent palette that goes straight to RGB.
    if image.mode != "CMYK":
        image = image.convert("RGB")
    if profile:
        # Viewers ignore a profile that is broken, or is made for another mode.
        with suppress(ImageCms.PyCMSError):
            return _transform_to_srgb(profile, image.mode).apply(image)
    return image.convert("RGB")


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(
        ImageCms.getOpenProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB"), mode, "RGB"
    )
