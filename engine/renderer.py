"""The one place where observations and replies become token ids, for SFT, RL and evaluation alike."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from tokenizers import Tokenizer

from ..env import Frame, Observation
from ..env.protocol import answer_reply
from ..errors import InputError
from .models.families import Family
from .sequences import Example, Tokens

_SLOT = "\ue000"
"""Stands for a message's text while the chat template is applied; a private-use character."""
_TAG = re.compile("</?(think|tool_call)>")


class Renderer:
    """Gives the ids that the model's own chat template and processor give, except that text is never markup."""

    def __init__(self, family: Family) -> None:
        self.family, self.tokenizer = family, family.processor.tokenizer
        self._marked = Tokenizer.from_str(serialized := self.tokenizer.backend_tokenizer.to_str())
        self._plain = Tokenizer.from_str(json.dumps(json.loads(serialized) | {"added_tokens": []}))
        for tokenizer in (self._marked, self._plain):
            tokenizer.no_padding()
            tokenizer.no_truncation()
        self._text = lru_cache(maxsize=4096)(lambda text: self._plain.encode(text, add_special_tokens=False).ids)
        self._markup = lru_cache(maxsize=64)(lambda text: self._marked.encode(text, add_special_tokens=False).ids)
        known = self.tokenizer.added_tokens_decoder.items()
        self.tags = {token.content: i for i, token in known if not token.special and _TAG.fullmatch(token.content)}
        """The protocol's tags that the model writes as one added token."""
        self._grid = lru_cache(maxsize=256)(family.grid)
        self._answers = lru_cache(maxsize=1024)(self._split_answers)
        self._placeholder = self._markup(family.processor.image_token)[0]

        before, between, self._closing = self._template("system", "user", add_generation_prompt=True)
        if "<think>" in self._closing:
            raise InputError("the model's chat template begins each reply with <think>; use its Instruct variant")
        # The text after the last special token is tokenized together with the user's, as it would be in one string.
        encoded, added = self._marked.encode(between, add_special_tokens=False), self.tokenizer.added_tokens_decoder
        cut = max((end for i, (_, end) in zip(encoded.ids, encoded.offsets) if i in added), default=0)
        self._around_instructions, self._user_lead = (before, between[:cut]), between[cut:]
        *_, to_reply, after_reply = self._template("system", "user", "assistant")
        self._reply_lead = to_reply.removeprefix(self._closing)
        self.stop_id = self._markup(after_reply)[0]
        if self.stop_id not in added:
            raise InputError(
                "the model's chat template does not end a reply with a special token; use its original one"
            )

    def prompt(self, observation: Observation) -> Tokens:
        ids = list(self._markup(observation.instructions.join(self._around_instructions)))
        text, frames = self._user_lead, []
        for part in observation.parts:
            if isinstance(part, str):
                text += part
                continue
            before, after = map(self._markup, self.family.frame_markup)
            ids += self._text(text) + before
            frames.append((len(ids), len(ids) + self.frame_tokens(part.size), part))
            ids += [self._placeholder] * self.frame_tokens(part.size) + after
            text = self.family.after_frame
        ids += self._text(text) + self._markup(self._closing)
        return Tokens(np.array(ids), self._positions(len(ids), frames), tuple(frames))

    def reply(self, text: str) -> list[int]:
        """A teacher's reply as the model would write it. Sampled replies never come through here."""
        pieces = re.split(f"({'|'.join(self.tags) or '(?!)'})", self._reply_lead + text)
        ids = ([self.tags[piece]] if piece in self.tags else self._text(piece) for piece in pieces)
        return [*(i for each in ids for i in each), self.stop_id]

    def decode(self, ids: Sequence[int]) -> str:
        return self._marked.decode([i for i in ids if i != self.stop_id], skip_special_tokens=False).strip()

    def probes(self, observation: Observation, answers: Sequence[str]) -> list[Example]:
        """Each answer as an immediate reply, of which the tokens that hold the answer are scored. For free text they
        include the start of the closing tag, or "red" would be credited with "red and blue".

        Whole replies are tokenized, as an answer may merge with its neighbours: Qwen writes `>B` as one token.
        """
        if not answers:
            return []
        forced, endings = self._answers(tuple(answers), "/answer>" if not observation.letters else "</answer>")
        stem = self.prompt(observation.probed).extended(forced)
        return [Example(stem, ending) for ending in endings]

    def banned_ids(self, head_size: int) -> np.ndarray:
        """What no reply may hold: special tokens, such as a frame's placeholder, and a padded head's unused rows."""
        special = {i for i, token in self.tokenizer.added_tokens_decoder.items() if token.special} | {self._placeholder}
        unused = set(range(head_size)) - set(self._marked.get_vocab().values())
        return np.array(sorted(i for i in special | unused if i != self.stop_id and i < head_size))

    def frame_tokens(self, size: tuple[int, int]) -> int:
        rows, columns = self._grid(size)
        return rows * columns

    def text_tokens(self, text: str) -> int:
        return len(self._text(text))

    def _split_answers(self, answers: tuple[str, ...], unscored: str) -> tuple[list[int], list[list[int]]]:
        opening = self.reply(answer_reply("").removesuffix("</answer>"))
        replies = [self.reply(answer_reply(answer)) for answer in answers]
        shared = next(n for n, column in enumerate(zip(opening, *replies)) if len(set(column)) > 1)
        ends = [
            next(n for n in range(len(ids), shared, -1) if not unscored.endswith(self.decode(ids[n - 1 :])))
            for ids in replies
        ]
        return opening[:shared], [ids[shared:end] for ids, end in zip(replies, ends)]

    def _positions(self, length: int, frames: list[tuple[int, int, Frame]]) -> np.ndarray:
        positions = np.tile(np.arange(length), (self.family.position_axes, 1))
        for start, end, frame in frames:
            positions[:, start:end] = positions[0, start] + self.family.frame_positions(self._grid(frame.size))
            positions[:, end:] = positions[:, start:end].max() + 1 + np.arange(length - end)
        return positions

    def _template(self, *roles: str, add_generation_prompt: bool = False) -> list[str]:
        """The chat template's own text around messages of these roles."""
        messages = [{"role": role, "content": [{"type": "text", "text": _SLOT}]} for role in roles]
        text = self.family.processor.apply_chat_template(messages, add_generation_prompt=add_generation_prompt)
        return text.split(_SLOT)
