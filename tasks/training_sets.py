"""The layouts of the sets that people train on: chats, R1-style problems and temporal grounding."""

import re
from collections.abc import Iterator
from typing import Any

from ..env.answer_key import REPLY
from ..errors import InputError
from .drafts import GROUNDING
from .fields import may_bound_the_video
from .layout import Layout
from .markup import PLACEHOLDER
from .rows import Row, as_nested, as_text, brief, nested_get

_CHAT_FIELDS = ("conversations", "messages", "prompt")
_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
_PLACEHOLDERS = re.compile(rf"{PLACEHOLDER}\s*")
"""A chat's trainer puts the frames in place of each one, wherever it stands."""
_WHEN = 'When does this happen: "{{{}}}" Answer with the start and the end, in seconds.'


def _exchanges(row: Row) -> Iterator[Row]:
    """Make a question of each of the user's turns, whose answer is the reply to it."""
    chat_field = next((name for name in _CHAT_FIELDS if row.first(name)), _CHAT_FIELDS[0])
    shared = Row((name, value) for name, value in row.items() if name not in _CHAT_FIELDS)
    exchanges = []
    for turn in row.items_of(chat_field):
        role, text = _role_and_text(turn, shared)
        if role == "system":
            shared["system_prompt"] = text  # It is reported as a field that is not read.
        elif role == "user":
            exchanges.append({"question": text})
        elif exchanges and "answer" not in exchanges[-1]:
            exchanges[-1]["answer"] = text
        else:
            raise InputError(f"{chat_field} has a reply that follows no question, {brief(text)}; remove it")
    if not exchanges:
        raise InputError(f"{chat_field} is missing, or has no turn of the user's; fill it in")
    for earlier_turns, exchange in enumerate(exchanges):
        yield Row(shared | exchange, earlier_turns=earlier_turns or None)  # This too is reported as not read.


def _role_and_text(turn: Any, shared: Row) -> tuple[str, str]:
    """Read a turn. A video or an image among its parts is written into `shared`."""
    message = Row.of(turn) if isinstance(turn, dict) else Row()
    role = _ROLES.get(message.text("from", "role").lower())
    if not role:
        raise InputError(f'expected a turn like {{"role": "user", "content": "…"}}, got {brief(turn)}')
    content = message.first("value", "content")
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in ("video", "image", "video_url", "image_url"):
            name = kind.removesuffix("_url")
            medium = part[kind] if isinstance(part.get(kind), dict) else part
            if Row.of(medium).first(name, "path", "url"):
                shared[name] = [*shared.items_of(name), medium]
        else:
            texts.append(as_text(part.get("text") if kind == "text" else part, "a turn"))
    return role, _PLACEHOLDERS.sub("", "\n".join(texts))


def _captions(row: Row) -> Iterator[Row]:
    """Make a question of each of a video's sentences."""
    sentences, spans = row.items_of("sentences"), row.items_of("timestamps")
    if len(sentences) != len(spans):
        raise InputError(f"{len(sentences)} sentences have {len(spans)} timestamps; give each sentence one")
    for sentence, span in zip(sentences, spans):
        yield Row(row, sentences=sentence, timestamps=[span])


def _times_in(details: Any) -> dict[str, Any]:
    """Return the entries that may bound the video. In a field that is not read, they stop the load."""
    details = as_nested(details)
    entries = Row.of(details).items() if isinstance(details, dict) else ()
    return {name: value for name, value in entries if may_bound_the_video(name, value)}


def _is_chat(value: Any) -> bool:
    return isinstance(as_nested(value), list)


TRAINING_SETS = (
    Layout(  # verl
        has="prompt reward_model",
        when=lambda row, _: _is_chat(row.get("prompt")),
        split=_exchanges,
        ids_repeat=True,
        fields={
            "answer": "{reward_model.ground_truth}",
            "options": lambda row, _: row.first("options") or nested_get(row, "extra_info", "options"),
            "answer_format": REPLY,
            "times_in_extra_info": lambda row, _: _times_in(row.get("extra_info")),
        },
        categories={"data_source": "{data_source}", "ability": "{ability}"},
        others="extra_info agent_name",
    ),
    *(
        Layout(  # LLaVA-Video and ShareGPT; LLaMA-Factory and ms-swift; TRL
            has=name,
            lacks="question problem",
            when=lambda row, _, name=name: _is_chat(row.get(name)),
            split=_exchanges,
            ids_repeat=True,
            fields={"answer_format": REPLY},
            categories={"data_source": "{data_source}"},
        )
        for name in _CHAT_FIELDS
    ),
    Layout(  # Video-R1 and LongVideo-Reason
        has="problem_type data_type",
        id="{problem_id}",
        ids_repeat=True,
        fields={"question_type": "{problem_type}"},
        categories={"data_type": "{data_type}", "problem_type": "{problem_type}", "data_source": "{data_source}"},
    ),
    Layout(
        has="video caption timestamp",
        lacks="question",
        benchmark="charades_sta",
        videos=("{video}", "{video}.mp4"),
        folders=("Charades_v1_480", "Charades_v1"),
        fields={
            "question": _WHEN.format("caption"),
            "question_type": GROUNDING,
            "evidence": lambda row, _: [row.get("timestamp")],
        },
        categories={},
    ),
    Layout(  # ActivityNet Captions, and the copy of Charades-STA that VideoChat-R1 trains on
        has="_key sentences timestamps",
        split=_captions,
        ids_repeat=True,
        videos=("{_key}.mp4", "{_key}.mkv", "{_key}.webm"),
        folders=("Charades_v1_480", "Charades_v1", "videos"),
        fields={"question": _WHEN.format("sentences"), "question_type": GROUNDING, "evidence": "{timestamps}"},
        categories={},
    ),
    Layout(  # QVHighlights
        has="vid query relevant_windows",
        videos=("{vid}.mp4",),
        folders=("videos",),
        fields={"question": _WHEN.format("query"), "question_type": GROUNDING, "evidence": "{relevant_windows}"},
        categories={},
        others="relevant_clip_ids saliency_scores",
    ),
)
