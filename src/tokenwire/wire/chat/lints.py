"""Faults that show only in the text as a whole. Repair leaves text alone, so only the checker looks."""

import hashlib
import re

from tokenwire.core.json import Json
from tokenwire.markup.sifter import Sifter
from tokenwire.wire import rules
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.reading import read_deltas
from tokenwire.wire.findings import Findings

_END_MARKER = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|end_of_text|endoftext|end|return|eot|END_OF_TURN_TOKEN)\|>"
    r"|<end_of_turn>|<turn\|>|<｜end▁of▁sentence｜>|<eos>|</s>"
)
_THOUGHT_END = "</think>"
# An opening tag or a code fence explains a closing tag. One that ends a sentence or a line is not being spoken of.
_EXPLAINS = re.compile("<think>|```")
_UNOPENED = re.compile(r"(?<=[.!?。\n])</think>|</think>(?=\n\n)")
# Digits, CJK and punctuation are often one token each. A run of Latin letters is not.
_LETTERS_IN_A_ROW = 8
# One token can be all that came before it, as in 18|3|183 or ha|ha|haha, but not when that is this varied.
_LETTERS_IN_A_REPEAT = 4
_LONGER_THAN_A_TOKEN = 16


class _TextLint:
    """Watches one choice's text."""

    def __init__(self, findings: Findings, sifter: Sifter[int | None] | None) -> None:
        self._findings = findings
        self._sifter = sifter
        self._letters = self._longer = self._pieces = self._length = 0
        self._first_letter: int | None = None
        self._last: int | None = None
        self._tail = ""
        self._digest = hashlib.sha256()
        self._repeat: str | None = None
        self._tag_event: int | None = None
        self._tag_settled = False

    def add(self, text: str) -> None:
        self._last = self._findings.position
        self._longer += len(text) > 1
        if len(text) == 1 and text.isascii() and text.isalpha():
            self._letters += 1
            self._first_letter = self._first_letter or self._last
        self._repeat = text if self._repeats_all(text) else None
        self._digest.update(text.encode())
        self._pieces, self._length = self._pieces + 1, self._length + len(text)
        recent = self._tail + text
        self._tail = recent[-64:]
        if not self._tag_settled:
            self._look_for_unopened(recent, len(text))
        if self._sifter and not (self._sifter.plain and self._sifter.pass_if_plain(text)):
            self._sifter.feed(text, self._last)
            self._note_markup(self._sifter)

    def _repeats_all(self, text: str) -> bool:
        if len(text) != self._length or hashlib.sha256(text.encode()).digest() != self._digest.digest():
            return False
        varied = len(set(filter(str.isalpha, text))) >= _LETTERS_IN_A_REPEAT
        return varied and (self._pieces > 1 or len(text) >= _LONGER_THAN_A_TOKEN)

    def _look_for_unopened(self, recent: str, new: int) -> None:
        if _THOUGHT_END in recent[-new - len(_THOUGHT_END) + 1 :]:
            self._tag_event = self._last
        explained = _EXPLAINS.search(recent)
        unopened = _UNOPENED.search(recent, 0, explained.start() if explained else len(recent))
        if unopened:
            self._findings.note(rules.THINKING_UNOPENED, _THOUGHT_END, at=self._tag_event)
        self._tag_settled = bool(explained or unopened)

    def _note_markup(self, sifter: Sifter[int | None]) -> None:
        for found in sifter.take().found:
            self._findings.note(rules.MARKUP_IN_TEXT, found.marker, at=found.source)

    def close(self) -> None:
        note = self._findings.note
        if self._sifter:
            self._sifter.end(cut_short=False)
            self._note_markup(self._sifter)
        if self._letters >= max(_LETTERS_IN_A_ROW, 10 * self._longer):
            note(rules.CHARACTER_AT_A_TIME, f"{self._letters} chunks of one letter", at=self._first_letter)
        if self._repeat:
            note(rules.TEXT_REPEATED, self._repeat, at=self._last)
        # Elsewhere in the text, a marker may well be what the answer is about.
        tail = self._tail.rstrip()
        if any(match.end() == len(tail) for match in _END_MARKER.finditer(tail)):
            note(rules.MARKER_LEAKED, f"text that ends in {tail[-30:]}", at=self._last)


class Linter:
    """A sink that watches each choice's text."""

    def __init__(self, asked: Asked, findings: Findings) -> None:
        self._asked = asked
        self._findings = findings
        self._texts: dict[int, _TextLint] = {}

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        for entry, delta in read_deltas(chunk):
            if text := delta.get("content"):
                if entry["index"] not in self._texts:
                    self._texts[entry["index"]] = _TextLint(
                        self._findings, self._sifter() if "delta" in entry else None
                    )
                self._texts[entry["index"]].add(text)

    def _sifter(self) -> Sifter[int | None] | None:
        """What finds the markup that `parse_markup` would take, unless it has taken it."""
        asked = self._asked
        tools = asked.offer.callable if asked.offer.known else None
        return None if asked.parse_markup else Sifter(tools, json_answer=asked.json_answer)

    def comment(self, line: bytes) -> None:
        pass

    def close(self, failure: Json | None, raw: bytes | None) -> None:
        for lint in self._texts.values():
            lint.close()
