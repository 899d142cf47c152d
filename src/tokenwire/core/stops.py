"""Ending a text at a stop string, of which no part may have been sent."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from tokenwire.core.events import TokenLogprob


class TextPiece(NamedTuple):
    """One token's text, or that of the few tokens that make up a character."""

    text: str
    logprobs: Sequence[TokenLogprob] = ()


class StopFilter:
    """Holds pieces back while they may begin a stop string, and lets them go one by one when they do not."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.matched: str | None = None
        self._stops = stops
        self._held: deque[TextPiece] = deque()
        self._text = ""
        self._starts = [0] * len(stops)
        """For each stop, the earliest place in the held text where it may begin. No place is tried twice."""

    def add(self, piece: TextPiece) -> list[TextPiece]:
        if not self._stops:
            return [piece]
        self._held.append(piece)
        text = self._text = self._text + piece.text
        candidates = list(zip(self._stops, self._starts, strict=True))
        if found := [(at + len(stop), at, stop) for stop, start in candidates if (at := text.find(stop, start)) >= 0]:
            # The stop that is complete first wins, so the result does not depend on where tokens end.
            _, start, self.matched = min(found)
            released = self._release(start)
            if rest := start - (len(text) - len(self._text)):
                released.append(TextPiece(self._text[:rest], self._held[0].logprobs))
            self._held.clear()
            return released
        self._starts = [_possible_start(text, stop, start) for stop, start in candidates]
        return self._release(min(self._starts))

    def flush(self) -> list[TextPiece]:
        return self._release(len(self._text))

    def _release(self, length: int) -> list[TextPiece]:
        """The whole pieces within the first `length` characters."""
        released, used = [], 0
        while self._held and used + len(self._held[0].text) <= length:
            used += len(self._held[0].text)
            released.append(self._held.popleft())
        self._text = self._text[used:]
        self._starts = [max(0, start - used) for start in self._starts]
        return released


def _possible_start(text: str, stop: str, earliest: int) -> int:
    """Where the end of `text` begins to spell `stop`, or its length if it does not."""
    start = text.find(stop[0], max(earliest, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
