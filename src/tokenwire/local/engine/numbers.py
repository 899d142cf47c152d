"""Ending a JSON number at the length that a 64-bit value can need. Left alone, a small model writes zeros for ever.

A schema cannot say this: it has no keyword for the digits of a fraction, and none for a value of any type.
"""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

MAX_INTEGER_DIGITS = 20  # 18446744073709551615
MAX_MANTISSA_LENGTH = 24  # 0.0000012345678901234567, as JavaScript writes it.
MAX_EXPONENT_DIGITS = 3

_NUMBER = re.compile(rb"-?(\d+)(\.\d*)?(?:[eE][-+]?(\d*))?")
# With the quote, so that digits at the start of a string are no number.
_WORD_BYTES = b'0123456789.+-_"' + bytes(range(ord("a"), ord("z") + 1)) + bytes(range(ord("A"), ord("Z") + 1))
_WORD_KEPT = 64


class NumberLimit:
    """Follows one answer under a grammar, and says which tokens would make its last number too long."""

    def __init__(self, pieces: list[bytes], grammar_allows: Callable[[bytes], bool]) -> None:
        self._pieces = pieces
        self._grammar_allows = grammar_allows
        self._word = b""
        """The start of the word that the answer ends in."""

    def accept(self, token: int) -> None:
        text = self._word + self._pieces[token]
        self._word = text[len(text.rstrip(_WORD_BYTES)) :][:_WORD_KEPT]

    def refuses(self, token: int) -> bool:
        number = _NUMBER.match(self._word + self._pieces[token])
        if not (self._word and number and number.end() > len(self._word)):
            return False
        whole, fraction, exponent = number.groups(b"")
        length = len(whole) + (max(len(fraction), 2) if fraction else 0)  # A point needs a digit after it.
        if length <= MAX_INTEGER_DIGITS and len(exponent) <= MAX_EXPONENT_DIGITS:
            return False
        # A quote can follow digits in a string and in free text, and never follows a number.
        if self._grammar_allows(b'"'):
            return False
        if length > MAX_MANTISSA_LENGTH or len(exponent) > MAX_EXPONENT_DIGITS:
            return True
        return number[0].lstrip(b"-").isdigit() and not self._grammar_allows(b".")

    def narrow(self, allowed: NDArray[np.bool_]) -> None:
        """Take the refused tokens out of a grammar's mask, unless the schema needs a longer number."""
        if not _NUMBER.fullmatch(self._word) or self._grammar_allows(b'"'):
            return
        tokens = np.flatnonzero(allowed).tolist()
        refused = list(filter(self.refuses, tokens))
        if len(refused) == len(tokens):
            # `0.000…` cannot end above an exclusive minimum of 0, but it can after any other digit.
            refused = [token for token in refused if b"." in self._word and not self._pieces[token].strip(b"0")]
        if len(refused) < len(tokens):
            allowed[refused] = False
