"""Holding a sequence to a grammar, with llguidance."""

from collections.abc import Callable
from functools import cached_property
from time import thread_time
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from tokenwire.local.engine.numbers import NumberLimit
from tokenwire.local.engine.sampler import Floats
from tokenwire.local.grammar.native import BYTE_TOKENIZER, LIMITS
from tokenwire.local.llama import Vocabulary
from tokenwire.local.markers import Markers

MAX_FORCED_BYTES = 16 * 1024
# CPU seconds. A sequence whose grammar takes longer over one step is ended.
MAX_GRAMMAR_SECONDS = 0.5

_NO_FORCING = '%llguidance {"no_forcing": true}\n'


class GrammarError(Exception):
    """A grammar cannot be followed any further, most often because that takes too much work."""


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


class CompiledGrammar(NamedTuple):
    by_token: LLMatcher
    by_byte: LLMatcher
    """The same grammar for `_ForcedRunGuard`. It never works out forced text by itself."""
    pieces: list[bytes]


class Compiler:
    def __init__(self, vocabulary: Vocabulary, markers: frozenset[int]) -> None:
        self._tokenizer = LLTokenizer(TokenizerWrapper(_Tokens(vocabulary, markers)))
        self._pieces = vocabulary.pieces

    def compile(self, grammar: str) -> CompiledGrammar:
        by_token = LLMatcher(self._tokenizer, grammar, log_level=0, limits=LIMITS)
        _check(by_token)
        by_byte = LLMatcher(BYTE_TOKENIZER, _NO_FORCING + grammar, log_level=0, limits=LIMITS)
        _check(by_byte)
        return CompiledGrammar(by_token, by_byte, self._pieces)


class _ForcedRunGuard:
    """Measures forced text a byte at a time, before llguidance is asked for it.

    llguidance works out a whole run in one call, which nothing bounds or interrupts, and a run can be endless.
    """

    def __init__(self, by_byte: LLMatcher) -> None:
        self._matcher = by_byte.deep_copy()
        self._ahead = 0
        """The forced bytes that were measured, and are not yet in the answer."""

    def accept(self, piece: bytes) -> None:
        if unseen := piece[self._ahead :]:
            self._matcher.consume_tokens(list(unseen))
        self._ahead = max(0, self._ahead - len(piece))

    def allows(self, text: bytes) -> bool:
        """Whether this text may come next, after any that is forced."""
        return self._matcher.validate_tokens(list(text)) == len(text)

    def check(self) -> None:
        """Raise unless the forced text that comes next is short enough, in bytes and in time."""
        matcher, deadline = self._matcher, thread_time() + MAX_GRAMMAR_SECONDS
        while not matcher.is_stopped() and not matcher.is_accepting():
            allowed = matcher.compute_logit_bias()[:256]
            if allowed.count(0) != 255:
                break
            matcher.consume_token(len(allowed.rstrip(b"\0")) - 1)
            self._ahead += 1
            if self._ahead > MAX_FORCED_BYTES or thread_time() > deadline:
                raise GrammarError(f"it forces too much text in one run. The limit is {MAX_FORCED_BYTES // 1024} KiB")
        _check(matcher)


class Constraint:
    def __init__(self, compiled: CompiledGrammar, end_tokens: list[int]) -> None:
        self._compiled = compiled
        self._end_tokens = end_tokens

    @cached_property
    def _guard(self) -> _ForcedRunGuard:
        return _ForcedRunGuard(self._compiled.by_byte)

    @cached_property
    def _numbers(self) -> NumberLimit:
        return NumberLimit(self._compiled.pieces, self._guard.allows)

    @cached_property
    def _matcher(self) -> LLMatcher:
        # Copied late, so that only the sequences that have a slot hold one.
        return self._compiled.by_token.deep_copy()

    @property
    def exhausted(self) -> bool:
        """Whether the grammar is satisfied, and allows nothing more."""
        return self._matcher.is_stopped()

    def choose(self, logits: Floats, sample: Callable[[Floats], int]) -> int:
        """Sample an allowed token. Most draws are allowed as they are, and testing one costs far less than a mask."""
        matcher, token = self._matcher, sample(logits)
        fits = matcher.is_accepting() if token in self._end_tokens else matcher.validate_tokens([token])
        if fits and not self._numbers.refuses(token):
            return token
        allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)] != 0
        _check(self._matcher)
        allowed[self._end_tokens] = matcher.is_accepting()
        self._numbers.narrow(allowed)
        return sample(np.where(allowed, logits, np.float32(-np.inf)))

    def accept(self, token: int) -> None:
        self._guard.accept(self._compiled.pieces[token])
        self._numbers.accept(token)
        self._matcher.consume_token(token)
        _check(self._matcher)

    def forced(self) -> list[int]:
        """The tokens that must come next. Ask for them before `choose`, whose mask works them out unguarded."""
        self._guard.check()
        tokens = self._matcher.compute_ff_tokens()
        _check(self._matcher)
        return tokens


def _check(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise GrammarError(matcher.get_error().splitlines()[0])
