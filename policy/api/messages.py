"""Observations as chat messages for a server, and its replies as the protocol's text."""

import base64
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from PIL import Image

from ...env import Frame, Observation
from ...env.protocol import tool_call
from ...video.frame import read_frames

_READ_BYTES = 48 << 20
"""Frames are decoded at the source's size, so only this many bytes of them at a time."""
_JPEG_QUALITY = 90
_THOUGHT = re.compile(r"(.*?)</think>", re.DOTALL)
_PROSE = re.compile(r"(.*?)(?=<(?:summarize|subjects|select|tool_call|answer)>)", re.DOTALL)
_CITED = r"(?:(?<=</answer>)\s*+<interval>[^<]*+</interval>)?"
_ACTION = re.compile(r"(?:<(summarize|subjects)>.*?</\1>\s*)*+<(select|tool_call|answer)>.*?</\2>" + _CITED, re.DOTALL)


def request_messages(observation: Observation, max_pixels: int, max_images: int | None) -> list[Any]:
    """If there are more frames than `max_images`, neighbours share an image, so that the model still sees them all."""
    frames = observation.frames
    per_image = math.ceil(len(frames) / max_images) if max_images and frames else 1
    pictures, content, text, sheet = _pictures(frames, max_pixels), [], "", []
    remaining = len(frames)
    for part in observation.parts:
        if isinstance(part, str):
            text += part
            continue
        sheet.append(next(pictures))
        remaining -= 1
        if per_image > 1:
            text += f" tile {len(sheet)} of the next image, in reading order."
        if len(sheet) == per_image or not remaining:
            content += [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": _data_url(sheet)}}]
            text, sheet = "", []
    content += [{"type": "text", "text": text}] if text.strip() else []
    return [{"role": "system", "content": observation.instructions}, {"role": "user", "content": content}]


def written(message: Any) -> str:
    """A reply's text, which some servers send as a list of parts."""
    if isinstance(content := message.content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def hidden_thought(message: Any) -> str:
    """What a server's reasoning parser took out of the reply. Servers differ in the field's name."""
    thought = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    return thought if isinstance(thought, str) else ""


def reply_text(message: Any, *, repair: bool) -> str:
    """The reply as a local model would have written it: with its thought and its native tool call in their tags.

    A server cannot be held to our grammar. `repair` drops prose around the action, and reads a reply with no tags as
    an answer.
    """
    text, thought = written(message).strip(), hidden_thought(message).strip()
    # A turn has one action, so of parallel calls the first is taken.
    if call := next(filter(None, (getattr(each, "function", None) for each in message.tool_calls or ())), None):
        arguments = call.arguments or {}  # Most servers send them as text, and some as an object.
        text += tool_call(call.name, arguments if isinstance(arguments, str) else json.dumps(arguments))
    elif not repair:
        return f"<think>{thought}</think>{text}" if thought and "<think>" not in text else text
    # Some chat templates open the thought themselves. Tags inside a thought are not actions.
    if lead := _THOUGHT.match(text) or _PROSE.match(text):
        thought, text = lead[1].split("<think>", 1)[-1] or thought, text[lead.end() :].strip()
    # A reply with several actions is left as it is, and is invalid.
    if len(actions := list(_ACTION.finditer(text))) == 1:
        text = actions[0][0]
    return f"<think>{thought}</think>" + (text if "<" in text else f"<answer>{text}</answer>")


def _pictures(frames: Sequence[Frame], max_pixels: int) -> Iterator[Image.Image]:
    width, height = frames[0].video.size
    step = max(1, _READ_BYTES // (3 * width * height))
    for start in range(0, len(frames), step):
        for pixels in read_frames(frames[start : start + step]):
            picture = Image.fromarray(pixels)
            scale = min(1.0, math.sqrt(max_pixels / (picture.width * picture.height)))
            size = max(1, int(picture.width * scale)), max(1, int(picture.height * scale))
            yield picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)


def _data_url(pictures: list[Image.Image]) -> str:
    columns, (width, height) = math.ceil(math.sqrt(len(pictures))), pictures[0].size
    sheet = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height))
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    sheet.save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
