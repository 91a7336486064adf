"""Which of a tokenizer's tokens are markup, and how text is kept apart from them."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

_WORD = re.compile(r"[\w '-]+")


class Vocabulary:
    """An added token is a word, such as a term of some field, or else markup, which no text ever becomes."""

    def __init__(self, tokenizer: Any, tags: Collection[str]) -> None:
        """`tags` are those that a reply holds as one token, if the tokenizer has such a token."""
        added = tokenizer.added_tokens_decoder
        self.markup_ids = {i for i, token in added.items() if token.special or not _WORD.fullmatch(token.content)}
        self.tags = {token.content: i for i, token in added.items() if token.content in tags}
        self._special_ids = {i for i, token in added.items() if token.special}
        self._never_text = self._special_ids | set(self.tags.values())

        self._serialized = tokenizer.backend_tokenizer.to_str()
        settings = self._settings()
        self.with_markup = Tokenizer.from_str(json.dumps(settings))
        for token in settings["added_tokens"]:
            token["special"] = token["id"] in self.markup_ids
        self._without_markup = Tokenizer.from_str(json.dumps(settings))
        self._without_markup.encode_special_tokens = True

    def encode_markup(self, text: str) -> list[int]:
        return self.with_markup.encode(text, add_special_tokens=False).ids

    def encode_text(self, text: str) -> list[int]:
        encoded = self._without_markup.encode(text, add_special_tokens=False)
        if self._never_text.isdisjoint(encoded.ids):
            return encoded.ids
        # An added token that was in the vocabulary before is still reached by ordinary text, so it is spelled out.
        ids = []
        for token, (start, end) in zip(encoded.ids, encoded.offsets):
            ids += self._spelled(text[start:end]) if token in self._never_text else [token]
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.with_markup.decode(ids, skip_special_tokens=False)

    def unwritable_ids(self, head_size: int) -> np.ndarray:
        """The special tokens that are no tags, and the rows of a padded head that have no token."""
        special = self._special_ids - set(self.tags.values())
        unused = set(range(head_size)) - set(self.with_markup.get_vocab().values())
        return np.array([i for i in special | unused if i < head_size], np.int64)

    def last_text_id(self) -> int:
        return max(set(self.with_markup.get_vocab().values()) - self.markup_ids)

    def for_grammar(self, head_size: int, stop_id: int) -> str:
        """The tokenizer's JSON, changed so that llguidance spells text as `encode_text` does.

        It would spell a forced `<think>` with Qwen3's added token, and then refuse that token as not being text.
        """
        settings = self._settings()
        tokens = []
        for token in settings["added_tokens"]:
            if token["id"] >= head_size:  # InternVL3's last token has no row in its head.
                continue
            if token["id"] not in self.markup_ids or token["id"] in (stop_id, *self.tags.values()):
                tokens.append(token)
            elif token["content"] not in settings["model"]["vocab"]:
                # The token stays under a name that no text has, as dropping it would renumber the later ones.
                tokens.append(token | {"content": f"<|unused {token['id']}|>"})
            elif token["special"]:
                tokens.append(token)
        return json.dumps(settings | {"added_tokens": tokens})

    def _settings(self) -> dict[str, Any]:
        return json.loads(self._serialized) | {"padding": None, "truncation": None}

    def _spelled(self, text: str) -> list[int]:
        return [i for letter in text for i in self._without_markup.encode(letter, add_special_tokens=False).ids]
