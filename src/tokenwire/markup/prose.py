"""Where an answer's text stands so far: in code, in a quotation, in the middle of a sentence or between two."""

import re
from enum import Enum, auto

_TOKENS = re.compile(r"`+|~+|\n|[^`~\n]+")
_MARKS = re.compile("[`~\n]")
_SENTENCE_ENDS = ".!?:…。！？："
_QUOTES = "“‘«„「『（"
_CODE_INDENT = 4
_FENCE = 3


class Place(Enum):
    QUOTED = auto()
    """Markup here is what the text is about."""
    OWN = auto()
    """At the start of a line, or joined to the last word as no writer would join it."""
    AFTER_SENTENCE = auto()
    """After a sentence and a space, where a quotation may stand as well as a call."""


class Prose:
    def __init__(self) -> None:
        self.begun = False
        """Whether there has been anything but space."""
        self._first = self._last = ""
        """The line's first and last characters that are not space."""
        self._gap = 0
        """The width of the space after the last of them."""
        self._run, self._run_length, self._run_leads = "", 0, False
        """The backticks or tildes that came last, which the next text may add to."""
        self._code, self._code_length, self._code_began_here = "", 0, False

    def add(self, text: str) -> None:
        if self._first and not self._run and text[-1:].strip() and not _MARKS.search(text):
            self._last, self._gap = text[-1], 0  # Most pieces only continue a line.
            return
        for token in _TOKENS.findall(text):
            if token[0] != self._run:
                self._end_run()
            if token == "\n":
                if not self._first and self._code_length < _FENCE:
                    self._code = ""  # Inline code ends with its paragraph.
                self._first, self._last, self._gap, self._code_began_here = "", "", 0, False
                continue
            if token[0] in "`~":
                self._run_leads = self._run_leads if self._run else not self._first
                self._run, self._run_length = token[0], self._run_length + len(token)
            if body := token.rstrip():
                self.begun, self._first, self._last, self._gap = True, self._first or body.lstrip()[0], body[-1], 0
            self._gap += len(token[len(body) :].replace("\t", " " * _CODE_INDENT))

    def _end_run(self) -> None:
        run, length = self._run, self._run_length
        self._run, self._run_length = "", 0
        if not self._code:
            if run == "`" or (length >= _FENCE and self._run_leads):
                self._code, self._code_length, self._code_began_here = run, length, True
        elif run == self._code:
            closes_fence = length >= self._code_length and (self._run_leads or self._code_began_here)
            if closes_fence if self._code_length >= _FENCE else length == self._code_length:
                self._code = ""

    @property
    def in_code(self) -> bool:
        return bool(self._code or self._run == "`")

    @property
    def place(self) -> Place:
        """What a marker would be if it came next."""
        last = self._last
        if self.in_code or self._first == ">":
            return Place.QUOTED
        if not last:
            return Place.QUOTED if self.begun and self._gap >= _CODE_INDENT else Place.OWN
        if self._gap:
            return Place.AFTER_SENTENCE if last in _SENTENCE_ENDS else Place.QUOTED
        joined = last in _SENTENCE_ENDS or last.isalnum() or not (last.isascii() or last in _QUOTES)
        return Place.OWN if joined else Place.QUOTED
