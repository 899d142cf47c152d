"""Holding a sequence to a grammar, with llguidance."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from tokenwire.local.engine.sampler import Floats
from tokenwire.local.llama import Vocabulary
from tokenwire.local.markers import Markers

# By default llguidance gives up in mid-answer on an object of 500 optional keys.
_LIMITS = LLParserLimits(max_items_in_row=100_000, step_max_items=2_000_000, verbose_errors=False)


class GrammarError(Exception):
    pass


class _Tokens:
    """The vocabulary as llguidance asks for it. To a grammar, the format's own markers are just their text."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, markers: frozenset[int]) -> None:
        self.tokens = vocabulary.pieces
        self.special_token_ids = sorted((vocabulary.control | vocabulary.end_tokens) - markers)
        self.eos_token_id = min(vocabulary.end_tokens, default=0)
        self._vocabulary = vocabulary
        self._markers = Markers({vocabulary.spelling(token): token for token in markers})

    def __call__(self, text: str | bytes) -> list[int]:
        if isinstance(text, bytes):
            raise TypeError  # This tells llguidance to hand over text.
        tokens = []
        for _, plain, marker in self._markers.split(text):
            tokens += self._vocabulary.encode_inside(plain) + ([] if marker is None else [marker])
        return tokens


class Compiler:
    def __init__(self, vocabulary: Vocabulary, markers: frozenset[int]) -> None:
        self._tokenizer = LLTokenizer(TokenizerWrapper(_Tokens(vocabulary, markers)))
        # An agent sends the same tools on every turn.
        self.compile = lru_cache(maxsize=16)(self._compile)

    def _compile(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise GrammarError(matcher.get_error().splitlines()[0])
        return matcher


class Constraint:
    def __init__(self, compiled: LLMatcher, end_tokens: list[int]) -> None:
        self._matcher = compiled.deep_copy()
        self._end_tokens = end_tokens

    @property
    def exhausted(self) -> bool:
        """The grammar is satisfied, and allows nothing more."""
        return self._matcher.is_stopped()

    def choose(self, logits: Floats, sample: Callable[[Floats], int]) -> int:
        """Most draws are allowed as they are, and testing one token costs far less than a mask of all."""
        matcher, token = self._matcher, sample(logits)
        if matcher.is_accepting() if token in self._end_tokens else matcher.validate_tokens([token]):
            return token
        allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)] != 0
        self._check()
        allowed[self._end_tokens] = matcher.is_accepting()
        return sample(np.where(allowed, logits, np.float32(-np.inf)))

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def forced(self) -> list[int]:
        """The tokens that must come next."""
        return self._matcher.compute_ff_tokens()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise GrammarError(f"the grammar gave up: {self._matcher.get_error().splitlines()[0]}")
