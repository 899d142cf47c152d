"""The response's output: the events of its items, held to the grammar."""

from collections.abc import Callable
from functools import partial

from tokenwire.core.json import Json
from tokenwire.wire.blocks.rules import EVENT_FIELD
from tokenwire.wire.responses import grammar, rules
from tokenwire.wire.responses.directory import Directory
from tokenwire.wire.responses.grammar import CALLS, GRAMMAR, PART_LISTS, PARTS, SUMMARY, EventType, State, TextKind
from tokenwire.wire.responses.item import Item
from tokenwire.wire.responses.outbox import Outbox, Waiting
from tokenwire.wire.responses.part import Part
from tokenwire.wire.responses.shapes import kind_of, name_of, repair_item, repair_part, text_of, type_of
from tokenwire.wire.rules import Rule
from tokenwire.wire.values import MAX_ITEMS, TooLarge, integer

_ID_PREFIXES = {"message": "msg_", "reasoning": "rs_", "function_call": "fc_", "custom_tool_call": "ctc_"}
_EMPTY_FIELDS: dict[str, Json] = {
    "message": {"status": "in_progress", "role": "assistant", "content": []},
    "reasoning": {"summary": []},
    "function_call": {"status": "in_progress", "arguments": ""},
    "custom_tool_call": {"input": ""},
}


class NamelessCall(Exception):
    """A call is over, and no event has named it."""


class Output:
    def __init__(self, out: Outbox) -> None:
        self.items: list[Item] = []
        """In the order in which they began."""
        self.announced: list[Item] = []
        """By `output_index`."""
        self.directory = Directory()
        self.waiting: tuple[Item, Waiting] | None = None
        """The done event of a call with no usable arguments, until the next event shows that it did not fail."""
        self.unparsed: list[tuple[Json, int | None]] = []
        """Arguments that were done and do not parse, with their event's position."""
        self._out = out
        self._ids: set[str] = set()
        self._last_part: Part | None = None
        """The one that took the last delta."""

    def snapshot(self, status: str) -> list[Json]:
        return [item.whole(status) for item in self.announced]

    def read(self, event: Json, meaning: EventType) -> Callable[[str], int] | None:
        """Take an event of an item or a part. For a delta, returns what `Part.delta` does."""
        if meaning.step == grammar.ITEM_ADDED:
            self._added(event)
        elif meaning.step == grammar.ITEM_DONE:
            self._done(event)
        else:
            return self._part_event(event, meaning)
        return None

    def end_doubt(self) -> None:
        if self._last_part:
            self._last_part.end_doubt()

    def is_of_waiting(self, event: Json, step: str | None) -> bool:
        """Whether an event is of the call that waits, and so shows nothing of how the stream goes on."""
        if not self.waiting or step not in (grammar.DELTA, grammar.TEXT_DONE, grammar.ITEM_DONE):
            return False
        item, given = self.waiting[0], event.get("item")
        if isinstance(given, dict):
            return self.directory.by_id(item.type, given.get("call_id")) is item
        return self.directory.by_id(item.type, event.get("item_id"), event.get("output_index")) is item

    def is_filler(self, event: Json, meaning: EventType) -> bool:
        """Whether an event is an empty delta for no item, which some gateways send as a keep-alive."""
        if meaning.step != grammar.DELTA or event.get("delta") != "" or not (meaning.text and meaning.parts):
            return False
        return not self.directory.find(meaning.text.item, event.get("item_id"), event.get("output_index"))

    def other(self, event: Json) -> None:
        """Pass on an event that opens and closes nothing, with its item's id and index put right."""
        item = self.directory.find(None, event.get("item_id"), event.get("output_index"), strict=True)
        if item and item.index is not None:
            if "item_id" in event and "id" in item.identity:
                self._out.put(rules.ITEM_ID, event, "item_id", item.identity["id"])
            if "output_index" in event or grammar.OTHER_EVENTS.fullmatch(event["type"]):
                self._out.put(rules.ITEM_INDEX, event, "output_index", item.index)
        self._out.forward(event)

    def _broken(self, state: State, step: str) -> Rule | None:
        """Note the rule that a step breaks in this state, if any."""
        if isinstance(rule := GRAMMAR.step(state, step), Rule):
            self._out.blame(rule)
            return rule
        return None

    # Items

    def _added(self, event: Json) -> None:
        if not isinstance(given := event.get("item"), dict):
            self._out.findings.note(EVENT_FIELD, event)
            return
        index = event.get("output_index")
        find = partial(self.directory.by_id, type_of(given), index=index)
        known = find(given.get("id")) or find(given.get("call_id"))
        same_call = known and name_of(given.get("call_id")) in ("", known.given_call_id or given.get("call_id"))
        if known and same_call and known.state is State.ITEM_OPEN and integer(index) in (None, known.given_index):
            self._broken(known.state, grammar.ITEM_ADDED)
            self._learn(known, given)
            return
        repair_item(given, self._out)
        item = self._new(given, index)
        presets = [(parts, part) for parts in PART_LISTS.get(item.type, ()) for part in given.get(parts.field) or ()]
        for parts, _ in presets:
            self._out.put(rules.ITEM_NOT_EMPTY, given, parts.field, [])
        item.fields = given
        self._out.budget.keep(given)
        if item.call:
            item.call.preset = given[CALLS[item.type].field]
            self._out.put(rules.ITEM_NOT_EMPTY, given, CALLS[item.type].field, "")
            if known and same_call and item.given_call_id and item.given_index == known.given_index:
                item.repeats = known
                return
            if not (item.given_call_id and "name" in item.identity):
                self._out.findings.note(rules.CALL_HEADER, "a call that opens with no name or no `call_id`")
                return
        self._announce(item, event)
        for parts, part in presets:
            if kind := kind_of(part, item.type, parts):
                self._out.budget.keep(part[kind.field])
                item.add_part(kind, parts, None).preset = part[kind.field]

    def _new(self, given: Json, index: object) -> Item:
        if len(self.items) == MAX_ITEMS:
            raise TooLarge(f"more than {MAX_ITEMS:,} output items")
        item = Item(given["type"], self._out)
        number = integer(index)
        item.given_index = len(self.items) if number is None else number
        item.given_id = name_of(given.get("id"))
        item.learn_header(given)
        self.directory.enter(item, [given.get("id"), given.get("call_id")], item.given_index)
        self.items.append(item)
        return item

    def implied(self, given: Json, index: object = None) -> Item:
        """Open an item that the server did not add. `given` is as much of it as is known."""
        item = self._new(given, index)
        lists: Json = {parts.field: [] for parts in PART_LISTS.get(item.type, ()) if parts.field in given}
        item.fields = given | lists | _EMPTY_FIELDS.get(item.type, {})
        self._out.budget.keep(item.fields)
        if not item.call or (item.given_call_id and "name" in item.identity):
            self._announce(item)
        return item

    def _learn(self, item: Item, given: Json) -> None:
        item.learn_header(given)
        if item.index is None and item.given_call_id and "name" in item.identity and not item.repeats:
            self._announce(item)

    def _announce(self, item: Item, event: Json | None = None) -> None:
        out = self._out
        if item.fields.get("id") is not None or item.type in _ID_PREFIXES:
            item.identity["id"] = self._unique(item.given_id, _ID_PREFIXES.get(item.type, "item_"))
        if item.given_call_id and not item.call:
            item.identity["call_id"] = item.given_call_id  # A tool's result shares it with the call.
        elif item.call:
            item.identity["call_id"] = self._unique(item.given_call_id, "call_")
        item.index = len(self.announced)
        self.announced.append(item)
        if event:
            item.hold_to_identity(item.fields)
            out.put(rules.ITEM_INDEX, event, "output_index", item.index)
            out.forward(event)
        else:
            item.fields = item.fields | item.identity
            out.send({"type": "response.output_item.added", "output_index": item.index, "item": item.fields})
        if item.call:
            item.call.announce(item.place)

    def _unique(self, given: str, prefix: str) -> str:
        space = "call " if prefix == "call_" else "item "
        if not given or space + given in self._ids:
            given = self._out.made_id(prefix) + str(len(self.announced))
        self._ids.add(space + given)
        return given

    def _done(self, event: Json) -> None:
        out, index = self._out, event.get("output_index")
        if not isinstance(given := event.get("item"), dict):
            out.findings.note(EVENT_FIELD, event)  # The item is closed at the end, from its deltas.
            return
        repair_item(given, out)
        item = self.directory.find_copy(given, index)
        if item and (item.state is State.ITEM_DONE or self.waiting):
            out.pack(item.whole())  # Each repeat reads the whole item again, which must not go on for ever.
        if item and item.state is State.ITEM_DONE and item.differs_from(given):
            item = None  # The server gives several items one id, or none.
        rule = self._broken(item.state if item else State.NO_ITEM, grammar.ITEM_DONE)
        if rule is rules.EVENT_REPEATED:
            return
        if item and item.is_replay(given):
            out.blame(rules.EVENT_REPEATED)
            item.mark_done(given)
            self.items.remove(item)
            return
        item, self.waiting = item or self.implied(given, index), None
        self.prepare(item, given)
        out.put(rules.ITEM_INDEX, event, "output_index", item.index)
        if item.is_cut(given) or item.is_blank(given):
            self.waiting = item, out.wait(event)
            return
        self.close(item, given, blame=rule is None)
        out.forward(event)

    def prepare(self, item: Item, given: Json) -> None:
        """Hold an item's whole copy to its identity, and open a call that has waited for it."""
        item.learn_header(given)
        if item.index is None:
            if "name" not in item.identity:
                raise NamelessCall
            self._announce(item)
        item.hold_to_identity(given)

    def close(self, item: Item, given: Json, *, blame: bool, status: str = "completed") -> None:
        """Send all that comes before an item's done event, and make `given` fit for it."""
        item.close_parts(given, blame=blame)
        if item.type in ("message", "function_call") and given.get("status") not in ("completed", "incomplete"):
            self._out.put(rules.ITEM_FIELD, given, "status", status)
        item.mark_done(given)

    def release(self, final: Json | None = None, *, cut_short: bool = False) -> None:
        """Send the done event that waits. `final` is the call as the response's last event has it."""
        if not self.waiting:
            return
        (item, (event, raw, position)), self.waiting = self.waiting, None
        findings, given = self._out.findings, event["item"]
        edits, now, findings.position = findings.edits, findings.position, position
        if final and not (item.is_cut(final) or item.is_blank(final)):
            self._out.put(rules.DONE_EMPTY, given, "arguments", final["arguments"])
        elif item.is_cut(given):
            self.unparsed.append(({"arguments": given["arguments"]}, position))
        elif not cut_short:
            item.fill_blank(given)
        self.close(item, given, blame=False)
        self._out.send(event, raw if findings.edits == edits else None)
        findings.position = now

    # Parts

    def _part_event(self, event: Json, meaning: EventType) -> Callable[[str], int] | None:
        step, kind, parts = meaning
        given_id, index = event.get("item_id"), event.get("output_index")
        item_type = kind.item if kind else self._owner_type(event, meaning)
        item = self.directory.find(item_type, given_id, index)
        if item is None and item_type in CALLS:  # Nothing else could name the call.
            latest = self.directory.find(item_type, None, None)
            item = latest if latest and latest.index is not None else None
        last = item.find_part(kind, parts, None) if item and parts and step == grammar.DELTA else None
        if last and last.catches_up(event.get("delta")):
            self._out.blame(rules.EVENT_LATE)
            return None
        rule = self._broken(item.state if item else State.NO_ITEM, step)
        if rule is rules.EVENT_REPEATED or (rule is rules.EVENT_LATE and not _goes_on(event, meaning)):
            return None
        if item is None or rule:
            item = self.implied({"type": item_type, "id": given_id}, index)
        if item.call:
            if step == grammar.DELTA and self.waiting and self.waiting[0] is item:
                self._out.blame(rules.EVENT_LATE)
                self.waiting = None  # The call was done too early, and is closed again later.
            self._learn(item, event)
            part = None if self._broken(item.call.state, step) else item.call
        else:
            assert parts
            if not kind:
                kind = self._repair_part(event, item, meaning)
            part = self._find_part(event, item, meaning, kind, blame=rule is None)
        if part is None:
            return None
        if step == grammar.DELTA:
            if part is not self._last_part:
                self.end_doubt()
                self._last_part = part
            part.goes_on = part.goes_on or rule is rules.EVENT_LATE
            return part.delta(event)
        if step == grammar.ANNOTATION:
            part.annotation(event)
        elif step == grammar.TEXT_DONE:
            part.text_done(event)
        else:
            part.part_done(event)
        return None

    def _owner_type(self, event: Json, meaning: EventType) -> str:
        """The type of the item that a part's own event belongs to."""
        part = event.get("part")
        kind = PARTS.get(name_of(part.get("type"))) if isinstance(part, dict) else None
        if meaning.parts is SUMMARY or (kind and kind.item == "reasoning"):
            return "reasoning"
        if (named := self.directory.by_id("message", event.get("item_id"))) and named.state is State.ITEM_OPEN and kind:
            return "message"
        owner = self.directory.find(None, event.get("item_id"), event.get("output_index"), strict=True)
        return "reasoning" if owner and owner.type == "reasoning" and owner.state is State.ITEM_OPEN else "message"

    def _repair_part(self, event: Json, item: Item, meaning: EventType) -> TextKind | None:
        assert meaning.parts
        if not isinstance(event.get("part"), dict):
            self._out.put(EVENT_FIELD, event, "part", {"text": text_of(event.get("part"))})
        return repair_part(event["part"], item.type, meaning.parts, self._out)

    def _find_part(
        self, event: Json, item: Item, meaning: EventType, kind: TextKind | None, *, blame: bool
    ) -> Part | None:
        """The part that takes an event, opened if need be. None if nothing is left to do with the event."""
        step, _, parts = meaning
        assert parts
        index = integer(event.get(parts.index_field))
        part = item.find_part(kind, parts, index) or item.part_meant_by(kind, parts, step)
        if step == grammar.PART_ADDED and part and index is None and (part.text or part.state is not State.PART_OPEN):
            part = None  # With no indexes, each such event begins the next part.
        state = part.state if part else State.NO_PART
        rule = self._broken(state, step) if blame else GRAMMAR.step(state, step)
        if rule is rules.EVENT_REPEATED or (rule is rules.EVENT_LATE and not _goes_on(event, meaning)):
            return None
        if item.state is State.ITEM_DONE:
            return part
        if step == grammar.PART_ADDED:
            item.add_part(kind, parts, index, event)
            return None
        if part is None or rule is rules.EVENT_LATE:
            part = item.add_part(kind, parts, index, fields=None if kind else event["part"])
            part.goes_on = rule is rules.EVENT_LATE
        return part


def _goes_on(event: Json, meaning: EventType) -> bool:
    """Whether an event that comes after a done one begins more text."""
    return meaning.parts is not None and (meaning.step == grammar.PART_ADDED or bool(event.get("delta")))
