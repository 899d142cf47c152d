"""Faults that show only in the text as a whole. Repair leaves text alone, so only the checker looks."""

import re

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.chat.reading import read_deltas
from tokenwire.wire.findings import Findings

_END_MARKER = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|end_of_text|endoftext|end|return|eot|END_OF_TURN_TOKEN)\|>"
    r"|<end_of_turn>|<turn\|>|<｜end▁of▁sentence｜>|<eos>|</s>"
)
# Digits, CJK and punctuation are often one token each. A run of Latin letters is not.
_LETTERS_IN_A_ROW = 8


class _TextLint:
    def __init__(self) -> None:
        self.letters = self.longer = 0
        self.first_letter: int | None = None
        self.last: int | None = None
        self.tail = ""


class Linter:
    """A sink that watches each choice's text."""

    def __init__(self) -> None:
        self.findings = Findings()
        self._texts: dict[int, _TextLint] = {}

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        for entry, delta in read_deltas(chunk):
            if text := delta.get("content"):
                lint = self._texts.setdefault(entry["index"], _TextLint())
                lint.tail, lint.last = (lint.tail + text)[-64:], self.findings.position
                lint.longer += len(text) > 1
                if len(text) == 1 and text.isascii() and text.isalpha():
                    lint.letters += 1
                    lint.first_letter = lint.first_letter or lint.last

    def comment(self, line: bytes) -> None:
        pass

    def close(self, failure: Json | None, raw: bytes | None) -> None:
        for lint in self._texts.values():
            if lint.letters >= max(_LETTERS_IN_A_ROW, 10 * lint.longer):
                self.findings.position = lint.first_letter
                self.findings.note(rules.CHARACTER_AT_A_TIME, f"{lint.letters} chunks of one letter")
            # Elsewhere in the text, a marker may well be what the answer is about.
            tail = lint.tail.rstrip()
            if any(match.end() == len(tail) for match in _END_MARKER.finditer(tail)):
                self.findings.position = lint.last
                self.findings.note(rules.MARKER_LEAKED, f"text that ends in {tail[-30:]}")
