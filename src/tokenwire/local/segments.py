"""Cutting long text for a tokenizer, whose native call takes memory by the character and cannot be interrupted."""

import re
from collections.abc import Iterator

from tokenwire.core.offload import checkpoint

SEGMENT_LENGTH = 2**16
# Before a space or after a line break, between two words. No token spans such a place.
_BOUNDARY = re.compile(r"(?<=\w)(?= \w)|(?<=\w\n)(?=\w)|(?<=[.。]\n)(?=\w)")


def segments(text: str) -> Iterator[str]:
    """Yield `text` in pieces that tokenize as the whole does, and stop between them if the caller has left.

    Only where a whole segment's length has no boundary is the cut arbitrary, and may split a token.
    """
    start = 0
    while len(text) - start > 2 * SEGMENT_LENGTH:
        latest = start + 2 * SEGMENT_LENGTH
        boundary = _BOUNDARY.search(text, start + SEGMENT_LENGTH, latest)
        end = boundary.start() if boundary else latest
        checkpoint()
        yield text[start:end]
        start = end
    checkpoint()
    yield text[start:]
