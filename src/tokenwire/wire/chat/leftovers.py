"""Thoughts and calls that a server left in one choice's text, moved to the fields where they belong."""

from functools import partial

from tokenwire.core.json import Json
from tokenwire.markup.block import Call
from tokenwire.markup.sifter import Sifter
from tokenwire.wire import rules
from tokenwire.wire.budget import ReaderBudget, memory_for
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.reading import reasoning_field
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import MAX_ITEMS, TooLarge

_MOST_WAITING = 64
# What each piece of held text costs, in the sifter and in the parser that tries it.
_BYTES_PER_PIECE = 256


class Leftovers:
    """Edits the deltas on their way out. Those that may hold the start of markup wait, and so can leave untouched."""

    def __init__(self, asked: Asked, findings: Findings, budget: ReaderBudget) -> None:
        self.calls: list[tuple[Call, int | None]] = []
        """The calls so far, each with its event. They go out last, after any that the server made itself."""
        self.waiting: list[Json] = []
        self.has_text = self.has_reasoning = False
        self._new_sifter = partial(Sifter[int | None], asked.offer.callable, json_answer=asked.json_answer)
        self._sifter = self._new_sifter()
        self._findings = findings
        self._budget = budget
        self._field = asked.reasoning_field or "reasoning_content"
        self._owing = False
        """Deltas have left without text that the sifter still holds."""
        self._charged = 0
        self._ended = False

    @property
    def settled(self) -> bool:
        return self._sifter.plain and not self.waiting

    @property
    def holds_text(self) -> bool:
        return bool(self._sifter.held)

    def pass_if_plain(self, text: str) -> bool:
        return self.settled and self._sifter.pass_if_plain(text)

    def add(self, delta: Json) -> None:
        self._field, sifter = reasoning_field(delta) or self._field, self._sifter
        if self._ended or not (text := delta.get("content")):
            if reasoning_field(delta):
                self.let_go()
            return
        self.waiting.append(delta)
        self._charge(2 * len(text) + _BYTES_PER_PIECE)
        sifter.feed(text, self._findings.position)
        sifted = sifter.sifted
        text_is_due = sifter.in_markup and any(map(str.strip, sifted.text))
        if not sifter.held or self._owing or sifted.found or text_is_due or len(self.waiting) > _MOST_WAITING:
            self.let_go()
        if len(self.calls) > MAX_ITEMS:
            raise TooLarge(f"more than {MAX_ITEMS} tool calls")

    def interrupt(self) -> Json:
        """End the text that is held, since a call of the server's own follows it. Returns a delta, as `end` does."""
        if self._ended or not self.holds_text:
            return {}
        last = self.end([], cut_short=True)
        self._sifter, self._ended, self._owing = self._new_sifter(), False, False
        return last

    def let_go(self) -> None:
        """Give the waiting deltas what is decided so far. The rest goes into later ones."""
        waiting, self.waiting = self.waiting, []
        if not waiting:
            return
        text, reasoning = self._take()
        self._owing = self.holds_text
        if reasoning or text != "".join(delta["content"] for delta in waiting):
            self._findings.edits += 1
            for delta in waiting:
                delta["content"] = ""
            self._write(waiting[-1], text, reasoning)

    def end(self, deltas: list[Json], *, cut_short: bool) -> Json:
        """Take the final `deltas`. Returns a last delta, for what no other was left to carry. It may be empty."""
        last: Json = {}
        if not self._ended:
            for delta in (delta for delta in deltas if delta.get("content")):
                self.waiting.append(delta)
                self._sifter.feed(delta["content"], self._findings.position)
            self._ended = True
            self._sifter.end(cut_short=cut_short)
            if self.waiting:
                self.let_go()
            else:
                self._write(last, *self._take())
        return last

    def _take(self) -> tuple[str, str]:
        sifted = self._sifter.take()
        for found in sifted.found:
            self._findings.edit(rules.MARKUP_PARSED, found.marker, at=found.source)
            self.calls += [(call, found.source) for call in found.calls]
            self._budget.kept += sum(memory_for(call.arguments) for call in found.calls)
        if (sifted.text or sifted.reasoning) and not self.holds_text:
            self._charge(-self._charged)
        self.has_text |= bool(sifted.text)
        self.has_reasoning |= bool(sifted.reasoning)
        return "".join(sifted.text), "".join(sifted.reasoning)

    def _write(self, delta: Json, text: str, reasoning: str) -> None:
        if reasoning:
            delta.pop("content", None)
            delta[self._field] = (delta[name] if (name := reasoning_field(delta)) else "") + reasoning
        if text:
            delta["content"] = text

    def _charge(self, size: int) -> None:
        self._charged += size
        self._budget.kept += size
