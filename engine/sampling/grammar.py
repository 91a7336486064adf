"""Keep replies to the protocol's grammar, with llguidance."""

from collections.abc import Sequence
from functools import cached_property

import llguidance
import llguidance.hf
import llguidance.numpy
import numpy as np

from ..renderer import Renderer


class GrammarMasks:
    def __init__(self, renderer: Renderer, vocabulary: int) -> None:
        self.renderer, self.vocabulary = renderer, vocabulary
        self._matchers: dict[int, llguidance.LLMatcher] = {}

    @cached_property
    def _engine(self) -> tuple[llguidance.LLTokenizer, llguidance.LLExecutor]:
        # The slices are sets of tokens that free text allows whole, which saves walking them one by one.
        tokenizer = llguidance.hf.from_tokenizer(
            self.renderer.tokenizer, self.vocabulary, self.renderer.stop_id, slices=[r"[^<:]+"]
        )
        return tokenizer, llguidance.LLExecutor()

    def start(self, grammars: Sequence[str | None]) -> None:
        """Begin one reply a row; a row with no grammar is free."""
        compiled = {text: self._compile(text) for text in set(grammars) if text}
        self._matchers = {row: compiled[text].deep_copy() for row, text in enumerate(grammars) if text}

    def _compile(self, grammar: str) -> llguidance.LLMatcher:
        for tag, token in self.renderer.tags.items():  # To llguidance, an added token never matches text.
            grammar = grammar.replace(f'"{tag}"', f"<[{token}]>")
        return llguidance.LLMatcher(self._engine[0], grammar, log_level=0)

    def allowed(self, rows: np.ndarray) -> np.ndarray | None:
        """Bit masks of the tokens that may come next in these rows."""
        if not self._matchers:
            return None
        masks = llguidance.numpy.allocate_token_bitmask(len(rows), self.vocabulary)
        matchers = [(self._matchers[row], at) for at, row in enumerate(rows.tolist()) if row in self._matchers]
        if matchers:
            llguidance.numpy.fill_next_token_bitmask_par(self._engine[1], matchers, masks)
        return masks

    def advance(self, row: int, token: int) -> None:
        if (matcher := self._matchers.get(row)) and not matcher.consume_token(token):
            raise RuntimeError(f"constrained decoding failed ({matcher.get_error()}); try --constrain false")
