"""Text that is still arriving, for parsers written as generators: one yields when it needs more."""

import re
from collections import deque
from collections.abc import Callable, Generator
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
Parsing = Generator[None, None, T]

# Taking text copies what is left. A short window keeps that linear, however much arrives or is put back at once.
_WINDOW = 1024


class Malformed(Exception):
    """The text is not what the format calls for."""


class CutShort(Exception):
    """The text ended where the format calls for more."""


def discard(text: str) -> None:
    """Drop the text that `scan` passes over."""


def _windows(text: str) -> list[str]:
    return [text[start : start + _WINDOW] for start in range(0, len(text), _WINDOW)]


@lru_cache(maxsize=512)
def _patterns(markers: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str], int]:
    """A pattern for a whole marker, one for the start of a marker at the end of a text, and the longest length."""
    whole = sorted(markers, key=len, reverse=True)
    starts = {marker[:length] for marker in markers for length in range(1, len(marker))}
    either = ["|".join(map(re.escape, texts)) or "(?!)" for texts in (whole, starts)]
    return re.compile(either[0]), re.compile(rf"(?:{either[1]})\Z"), max(map(len, markers), default=0)


class Cursor:
    def __init__(self) -> None:
        self.text = ""
        """The next of what has come and is not yet taken."""
        self.offset = 0
        """How many characters were taken."""
        self._waiting: deque[str] = deque()
        self._closed = False
        self._recorded: list[str] | None = None

    @property
    def ended(self) -> bool:
        """Whether nothing will follow `text`."""
        return self._closed and not self._waiting

    def add(self, text: str) -> None:
        self._waiting += _windows(text)
        self.refill()

    def close(self) -> None:
        self._closed = True

    def refill(self) -> bool:
        """Give a parser that has yielded the next window, if there is one."""
        if not self._waiting:
            return False
        self.text += self._waiting.popleft()
        return True

    def take(self, count: int) -> str:
        taken, self.text = self.text[:count], self.text[count:]
        self.offset += len(taken)
        if self._recorded is not None:
            self._recorded.append(taken)
        return taken

    def put_back(self, text: str) -> None:
        """Undo the taking of `text`, which must be what was last taken."""
        self.text, self.offset = text + self.text, self.offset - len(text)
        if len(self.text) > 2 * _WINDOW:
            self._waiting.extendleft(reversed(_windows(self.text[_WINDOW:])))
            self.text = self.text[:_WINDOW]
        left = len(text)
        while self._recorded and left > 0:
            last = self._recorded.pop()
            left -= len(last)
            if left < 0:
                self._recorded.append(last[:-left])

    def mark(self) -> None:
        self._recorded = []

    def commit(self) -> None:
        self._recorded = None

    def rewind(self) -> None:
        """Go back to the mark, unless it was committed."""
        recorded, self._recorded = self._recorded, None
        self.put_back("".join(recorded or ()))

    def next_character(self) -> Parsing[str]:
        """Wait for the next character, and return it without taking it."""
        while not self.text:
            if self.ended:
                raise CutShort
            yield
        return self.text[0]

    def spaces(self) -> Parsing[str]:
        taken = []
        while True:
            taken.append(self.take(len(self.text) - len(self.text.lstrip())))
            if self.text or self.ended:
                return "".join(taken)
            yield

    def peek(self, markers: tuple[str, ...]) -> Parsing[str | None]:
        """The longest marker that comes next, without taking it."""
        whole, start, _ = _patterns(markers)
        while not self.ended and (not self.text or start.match(self.text)):
            yield
        return match[0] if (match := whole.match(self.text)) else None

    def comes(self, markers: tuple[str, ...]) -> Parsing[bool]:
        """Whether a marker comes next, or the text ends where one may have."""
        return bool((yield from self.peek(markers))) or self._ends_within(markers)

    def drop_cut(self, markers: tuple[str, ...]) -> Parsing[None]:
        """Take the rest of the text, if it is only the start of a marker."""
        space = yield from self.spaces()
        if not (yield from self.peek(markers)) and self.text and self._ends_within(markers):
            self.take(len(self.text))
        else:
            self.put_back(space)

    def _ends_within(self, markers: tuple[str, ...]) -> bool:
        return self.ended and any(marker.startswith(self.text) for marker in markers)

    def accept(self, *markers: str) -> Parsing[str | None]:
        """Take spaces, and then a marker if one comes next."""
        yield from self.spaces()
        if marker := (yield from self.peek(markers)):
            self.take(len(marker))
        return marker

    def expect(self, *markers: str) -> Parsing[str]:
        if marker := (yield from self.accept(*markers)):
            return marker
        raise CutShort if self._ends_within(markers) else Malformed

    def scan(self, markers: tuple[str, ...], emit: Callable[[str], object]) -> Parsing[str | None]:
        """Hand text to `emit` up to the first marker, and take that. None when the text ends first."""
        whole, start, longest = _patterns(markers)
        while True:
            match = whole.search(self.text)
            begun = None if self.ended else start.search(self.text, max(0, len(self.text) - longest))
            safe = begun.start() if begun else len(self.text)
            found = match if match and match.start() < safe else None
            if text := self.take(found.start() if found else safe):
                emit(text)
            if found:
                return self.take(len(found[0]))
            if self.ended:
                return None
            yield

    def until(self, *markers: str) -> Parsing[tuple[str, str]]:
        """The text up to a marker, and the marker."""
        pieces: list[str] = []
        if (marker := (yield from self.scan(markers, pieces.append))) is None:
            raise CutShort
        return "".join(pieces), marker
