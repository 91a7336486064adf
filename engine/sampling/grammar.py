"""Keep replies to the protocol's grammar, with llguidance."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakValueDictionary

import llguidance
import llguidance.numpy
import numpy as np
import xxhash

from ..renderer import Renderer

_FREE_TEXT = r"[^<:]+"
"""Free text allows all the tokens that match this, which saves llguidance from trying them one by one."""


class GrammarMasks:
    def __init__(self, renderer: Renderer, vocabulary: int) -> None:
        self.renderer = renderer
        self.vocabulary = vocabulary
        self._matchers: dict[int, llguidance.LLMatcher] = {}
        self._interned: WeakValueDictionary[bytes, np.ndarray] = WeakValueDictionary()

    def start(self, grammars: Sequence[str | None], going_on: Sequence[int] = ()) -> None:
        """Begin one reply a row; a row with no grammar is free. The rows `going_on` are put ahead of those."""
        compiled = {text: self._compile(text) for text in set(grammars) if text}
        matchers = [self._matchers.get(row) for row in going_on]
        matchers += [compiled[text].deep_copy() if text else None for text in grammars]
        self._matchers = {row: matcher for row, matcher in enumerate(matchers) if matcher is not None}

    def allowed(self, rows: np.ndarray) -> np.ndarray | None:
        """Bitmasks of the tokens that may come next in these rows: [rows, vocabulary / 32]. None if all are free."""
        if not self._matchers:
            return None
        masks = llguidance.numpy.allocate_token_bitmask(len(rows), self.vocabulary)
        matchers = [(self._matchers[row], at) for at, row in enumerate(rows.tolist()) if row in self._matchers]
        if matchers:
            llguidance.numpy.fill_next_token_bitmask_par(self._executor, matchers, masks)
        return masks

    def advance(self, row: int, token: int) -> None:
        matcher = self._matchers.get(row)
        if matcher is not None and not matcher.consume_token(token):
            raise RuntimeError(f"constrained decoding failed ({matcher.get_error()}); try --constrain false")

    def intern(self, mask: np.ndarray) -> np.ndarray:
        """The one read-only copy of this mask. With Qwen's vocabulary a mask takes 19 kB, and few masks differ."""
        digest = xxhash.xxh3_128_digest(mask.data)
        interned = self._interned.get(digest)
        if interned is None:
            interned = mask.copy()
            interned.flags.writeable = False
            self._interned[digest] = interned
        return interned

    def _compile(self, grammar: str) -> llguidance.LLMatcher:
        for tag, token in self.renderer.tags.items():  # To llguidance, an added token never matches text.
            grammar = grammar.replace(f'"{tag}"', f"<[{token}]>")
        return llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)

    @cached_property
    def _tokenizer(self) -> llguidance.LLTokenizer:
        stop_id = self.renderer.stop_id
        serialized = self.renderer.vocabulary.for_grammar(self.vocabulary, stop_id)
        return llguidance.LLTokenizer(serialized, n_vocab=self.vocabulary, eos_token=stop_id, slices=[_FREE_TEXT])

    @cached_property
    def _executor(self) -> llguidance.LLExecutor:
        return llguidance.LLExecutor()
