"""Foreign chunks in, exact chunks out.

Chunks are edited in place, so fields that no rule knows pass through. Four things wait: a tool call whose
entries may still change, text that may begin markup, each finish, and the usage. Everything else leaves as it comes.
"""

from operator import is_

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.budget import ReaderBudget, memory_for
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.choice import ChoiceRepairer
from tokenwire.wire.chat.delta import TEXT_FIELDS, has_payload
from tokenwire.wire.chat.envelope import Envelope, listed_choices, repair_optional_fields, vendor_fields
from tokenwire.wire.chat.finish import FAILURE, GivenFinish, read_finish
from tokenwire.wire.chat.leftovers import Leftovers
from tokenwire.wire.chat.outbox import Outbox, PendingChunk
from tokenwire.wire.chat.usage import UsageTracker
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import MAX_ITEMS, TooLarge, excerpt, integer, set_aside


def _same(first: list[Json], second: list[Json]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


class ChunkRepairer:
    """Repairs each chunk of a stream, and puts the result in the outbox."""

    def __init__(self, outbox: Outbox, findings: Findings, budget: ReaderBudget, asked: Asked, *, live: bool) -> None:
        self.choices: list[ChoiceRepairer] = []
        self.single_choice = asked.choices == 1
        """Whatever its index says, every entry is of one choice."""
        self.broke_off: GivenFinish | None = None
        """A finish reason that reported a failure."""
        self._outbox = outbox
        self._findings = findings
        self._budget = budget
        self._asked = asked
        self._live = live
        self._envelope: Envelope | None = None
        self.usage = UsageTracker(findings, budget)
        self._by_index: dict[int, ChoiceRepairer] = {}
        self._calling: set[ChoiceRepairer] = set()
        self._sifting: dict[int, Leftovers] = {}
        self._carried: Json = {}

    @property
    def usage_came_last(self) -> bool:
        return self._outbox.usage is not None

    @property
    def settled(self) -> bool:
        """Whether nothing waits, and no choice is near its end."""
        waits = self._outbox.queue or self._outbox.usage or self._carried or self._calling
        return not waits and len(self.choices) == 1 and self.choices[0].settled

    def add(self, chunk: Json, raw: bytes | None) -> None:
        edits, event = self._findings.edits, self._findings.position
        bare = "" if chunk.get("choices") else excerpt(chunk)
        entries = self._entries(chunk)
        # Even if this chunk is dropped, because its fields then move to another.
        repair_optional_fields(chunk, self._findings)
        self.usage.look_elsewhere(chunk)
        if not entries:
            self._without_choices(PendingChunk(chunk, raw, edits, event), bare or "no choice in `choices`")
            return
        envelope = self._envelope = self._envelope or Envelope(chunk, self._asked, self._findings, self._live)
        envelope.repair(chunk)
        if self._carried:
            chunk |= {key: value for key, value in self._carried.items() if chunk.get(key) is None}
            self._carried, raw = {}, None
        self._usage_beside_choices(chunk)
        sends: list[Json] = []
        finishes: list[Json] = []
        adds = False
        for position, entry in enumerate(entries):
            choice = self._choice(entry, position, envelope, sends)
            given = read_finish(entry, envelope.legacy, self._findings)
            if given and given.reason == FAILURE:
                self.broke_off, entry["finish_reason"], given = given, None, None
            adds |= choice.add(entry, given, sends, finishes)
            if choice.leftovers and choice.leftovers.waiting:
                self._sifting[choice.index] = choice.leftovers
            if choice.tools.calls:
                self._calling.add(choice)
        if adds and self._outbox.finishes:
            self._release_clean_finishes()
        if finishes:
            self._budget.keep([{**chunk, "choices": None}, finishes])
        if (copies := len(sends) + len(finishes)) > 2 and not _same(sends, entries):
            self._budget.check(copies * memory_for({**chunk, "choices": None}))
        for repaired, line in ((sends, self._outbox.queue), (finishes, self._outbox.finishes)):
            if _same(repaired, entries):
                line.append(PendingChunk(chunk, raw, edits, event))
            else:
                line.extend(PendingChunk({**chunk, "choices": [entry]}, event=event) for entry in repaired)
        if not (sends or finishes):
            self._carry(chunk)
        self._flush_unless_waiting(sends)

    def _carry(self, dropped: Json) -> None:
        """Keep the vendor fields of a chunk that is not sent, for the next one that is."""
        fields = vendor_fields(dropped)
        self._budget.keep_fields("carried", fields)
        self._carried |= fields

    def _entries(self, chunk: Json) -> list[Json]:
        given, entries = chunk.get("choices"), listed_choices(chunk)
        if len(entries) > MAX_ITEMS:
            raise TooLarge(f"more than {MAX_ITEMS} choices")
        if not isinstance(given, list) or len(entries) != len(given):
            self._findings.edit(rules.CHOICES_MISSING, {"choices": given} if "choices" in chunk else "no `choices`")
            if not entries:
                set_aside(chunk, "choices")
            chunk["choices"] = entries
        return entries

    def _choice(self, entry: Json, position: int, envelope: Envelope, sends: list[Json]) -> ChoiceRepairer:
        given = sent = entry.get("index")
        if type(given) is not int:
            self._findings.edit(rules.INDEX_MISSING, {"index": given} if "index" in entry else "no `index`")
            given = entry["index"] = position if integer(given) is None else integer(given)
        number = 0 if self.single_choice else given or 0
        if number not in self._by_index:
            in_range = 0 <= number < (self._asked.choices or 128) and number < MAX_ITEMS
            index = number if in_range and not self._taken(number) else len(self.choices)
            if index >= MAX_ITEMS:
                raise TooLarge(f"more than {MAX_ITEMS} choices")
            while len(self.choices) <= index:
                self.choices.append(
                    ChoiceRepairer(len(self.choices), self._asked, envelope, self._findings, self._budget)
                )
                if len(self.choices) <= index and not envelope.legacy:
                    # SDKs keep choices in a list, so those with lower indexes must open first.
                    self._findings.edit(rules.INDEX_WRONG, f"choice {index} before choice {len(self.choices) - 1}")
                    sends.append(self.choices[-1].opening())
            self._by_index[number] = self.choices[index]
        choice = self._by_index[number]
        if given != choice.index:
            if integer(sent) is not None:
                self._findings.edit(rules.INDEX_WRONG, f"{given} for choice {choice.index}")
            entry["index"] = choice.index
        return choice

    def _taken(self, index: int) -> bool:
        return index < len(self.choices) and self.choices[index] in self._by_index.values()

    def _usage_beside_choices(self, chunk: Json) -> None:
        findings, wanted = self._findings, self._asked.usage
        if self._outbox.usage:
            findings.edit(rules.USAGE_REPEATED, "a choice after the usage")
            self._carry(self._outbox.usage.chunk)
            self._outbox.usage = None
        if (usage := chunk.get("usage")) is not None:
            self.usage.take(usage)
            findings.edit(rules.USAGE_UNASKED if wanted is False else rules.USAGE_BESIDE_CHOICES, usage)
            chunk["usage"] = None
        if wanted is False and "usage" in chunk:
            findings.edit(rules.USAGE_UNASKED, {"usage": None})
            del chunk["usage"]
        elif wanted and "usage" not in chunk:
            findings.edit(rules.USAGE_NULL_MISSING, "no `usage`")
            chunk["usage"] = None

    def _without_choices(self, held: PendingChunk, said: str) -> None:
        chunk, outbox = held.chunk, self._outbox
        has_usage = chunk.get("usage") is not None
        if self._envelope and (has_usage or chunk.get("moderation")):
            self._envelope.repair(chunk)
        if has_usage:
            self.usage.take(chunk["usage"])
            if self._asked.usage is False:
                self._findings.edit(rules.USAGE_UNASKED, chunk["usage"])
            if outbox.usage:
                self._carry(outbox.usage.chunk)
            outbox.usage = held
        elif chunk.get("moderation") and outbox.finishes and not outbox.moderation:
            outbox.moderation = held
        else:
            self._findings.edit(rules.CHOICES_EMPTY, said)
            self._carry(chunk)

    def _flush_unless_waiting(self, sends: list[Json]) -> None:
        if self._sifting and self._text_waits(sends):
            return
        if self._calling:
            # Text never waits for a call that merely might change.
            impatient = any(entry["delta"].get(field) for entry in sends for field in TEXT_FIELDS)
            if any(choice.tools.waiting(impatient=impatient) for choice in self._calling):
                return
            for choice in self._calling:
                choice.tools.sent()
            self._calling.clear()
        self._outbox.flush()

    def _text_waits(self, sends: list[Json]) -> bool:
        """Whether text that may begin markup is still in the queue. It never holds up another choice's answer."""
        self._sifting = {index: leftovers for index, leftovers in self._sifting.items() if leftovers.waiting}
        if any(entry["index"] not in self._sifting and has_payload(entry["delta"]) for entry in sends):
            while self._sifting:
                self._sifting.popitem()[1].let_go()
        return bool(self._sifting)

    def _release_clean_finishes(self) -> None:
        """Send the held finishes where they came, although another choice goes on, if the stream has no fault."""
        held = [item for item in self._outbox.finishes if isinstance(item, PendingChunk)]
        if self._findings.edits == 0 and all(item.raw for item in held):
            for entry in (entry for item in held for entry in item.chunk["choices"]):
                choice = self.choices[entry["index"]]
                self._close(choice)
                choice.finish_sent = True
            self._outbox.release_finishes()

    def _close(self, choice: ChoiceRepairer, tokens: int | None = None) -> None:
        for header, entry in choice.close(tokens):
            self._outbox.insert_after(header, self._new_chunk([entry]))

    def _new_chunk(self, entries: list[Json]) -> PendingChunk:
        assert self._envelope
        return PendingChunk(
            {**self._envelope.fields, "choices": entries, **({"usage": None} if self._asked.usage else {})}
        )

    def finish(self, *, usage_on_finish: bool) -> None:
        """Send all that waits, for a stream that is complete."""
        outbox = self._outbox
        tokens = self.usage.fields().get("usage", {}).get("completion_tokens") if len(self.choices) == 1 else None
        for choice in self.choices:
            if choice.finish is None:
                self._findings.edit(rules.FINISH_MISSING, f"none for choice {choice.index}")
                choice.finish = {**choice.entry(), "finish_reason": "stop"}
                outbox.finishes.append(self._new_chunk([choice.finish]))
            if not choice.finish_sent:
                self._close(choice, tokens)
        if len(self.choices) < (self._asked.choices or 0):
            self._findings.note(rules.CHOICES_FEWER, f"{len(self.choices)} of {self._asked.choices}")
        outbox.release_finishes()
        if self._asked.usage and "usage" not in self.usage.fields():
            self._findings.note(rules.USAGE_MISSING, "none")
        self._send_tail(usage_on_finish)

    def abandon(self) -> None:
        """Send all that waits but the finishes, for a stream that failed."""
        for choice in self.choices:
            self._outbox.queue += [self._new_chunk([entry]) for entry in choice.abandon()]
        for item in self._outbox.finishes:
            if isinstance(item, PendingChunk):
                self._carried = vendor_fields(item.chunk) | self._carried
        if not self._envelope and (usage := self._outbox.usage):
            self._findings.position = usage.event
            self._envelope = Envelope(usage.chunk, self._asked, self._findings, self._live)
            self._envelope.repair(usage.chunk)
        if self._envelope:
            self._send_tail(usage_on_finish=False)

    def unsent_fields(self) -> Json:
        """Vendor fields that no chunk was left to carry."""
        return self._carried

    def _send_tail(self, usage_on_finish: bool) -> None:
        outbox, wanted, fields = self._outbox, self._asked.usage, self.usage.fields()
        if self.usage.only_elsewhere and (wanted is not False or usage_on_finish):
            self._findings.edit(rules.USAGE_ELSEWHERE, *self.usage.given_elsewhere)
        if "usage" in fields and wanted is not False:
            held = outbox.usage or self._new_chunk([])
            held.chunk |= fields
            outbox.queue.append(held)
        else:
            if outbox.usage:
                self._carry(outbox.usage.chunk)
            if usage_on_finish or wanted is not False:
                self._carried |= fields
        last = next((item for item in reversed(outbox.queue) if isinstance(item, PendingChunk)), None)
        if self._carried and last:
            last.chunk |= {key: value for key, value in self._carried.items() if last.chunk.get(key) is None}
            last.raw, self._carried = None, {}
        if outbox.moderation:
            outbox.queue.append(outbox.moderation)
        outbox.flush()
