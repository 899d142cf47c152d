"""One output item, from its opening to its done event."""

from collections import deque

from msgspec.json import decode

from tokenwire.core.json import Json
from tokenwire.wire.responses import rules
from tokenwire.wire.responses.grammar import (
    ARGUMENTS,
    CALLS,
    GRAMMAR,
    ITEM_DONE,
    PART_ADDED,
    PART_DONE,
    PART_LISTS,
    PARTS,
    SUMMARY,
    PartList,
    State,
    TextKind,
)
from tokenwire.wire.responses.outbox import Outbox
from tokenwire.wire.responses.part import Part
from tokenwire.wire.responses.shapes import kind_of, name_of, parses, says, texts_of
from tokenwire.wire.rules import Rule

_PART_BYTES = 1024


class Item:
    def __init__(self, kind: str, out: Outbox) -> None:
        self.type = kind
        self.state = State.ITEM_OPEN
        self.fields: Json = {"type": kind}
        """The item as it was added."""
        self.identity: Json = {}
        """Its id, and a call's name and `call_id`. They never change."""
        self.index: int | None = None
        """Its `output_index`. A call has none while it waits for its name."""
        self.given_index = 0
        self.given_id = ""
        self.given_call_id = ""
        self.repeats: Item | None = None
        """The done call whose ids and index this one has too. It waits, since a client would run a replay twice."""
        self.call = Part(CALLS[kind], None, {}, out) if kind in CALLS else None
        self.parts: dict[PartList, list[Part]] = {}
        self._out = out
        self._done = b""
        self._by_given_index: dict[tuple[PartList, TextKind | None, int | None], Part] = {}

    @property
    def place(self) -> Json:
        return {"item_id": self.identity.get("id"), "output_index": self.index}

    @property
    def hosted(self) -> bool:
        """Whether it tells of a tool that the server ran."""
        return not (self.call or self.type in PART_LISTS or self.fields.get("call_id"))

    def whole(self, status: str = "incomplete") -> Json:
        """The item so far. One that is still open gets `status`."""
        if self.state is State.ITEM_DONE:
            return decode(self._done, type=dict)
        item = self.fields | self.identity
        if self.call:
            item[CALLS[self.type].field] = self.call.best("")
        item |= {parts.field: [part.whole() for part in each] for parts, each in self.parts.items()}
        return item | ({"status": status} if "status" in item or self.call or self.type == "message" else {})

    def mark_done(self, given: Json) -> None:
        self._done, self.state = self._out.pack(given), State.ITEM_DONE

    def learn_header(self, given: Json) -> None:
        """Take a call's name and `call_id` from an item or an event, if it is the first to have them."""
        self.given_call_id = self.given_call_id or name_of(given.get("call_id"))
        if self.call and (name := name_of(given.get("name"))):
            self.identity.setdefault("name", name)

    def hold_to_identity(self, given: Json) -> None:
        for key, value in self.identity.items():
            self._out.put(rules.ITEM_ID if key == "id" else rules.CALL_HEADER, given, key, value)
        if "id" not in self.identity and given.get("id") is not None:
            self._out.findings.move_aside(rules.ITEM_ID, given, "id")

    def find_part(self, kind: TextKind | None, parts: PartList, index: int | None) -> Part | None:
        """The part that the server means by an index of its own, or by none."""
        return self._by_given_index.get((parts, kind, index))

    def part_meant_by(self, kind: TextKind | None, parts: PartList, step: str) -> Part | None:
        """The latest part, for an event whose index names none, if that part still waits for such an event."""
        latest = self.find_part(kind, parts, None)
        if step == PART_ADDED or not (latest and kind) or (parts is SUMMARY and latest.text):
            return None  # Summaries do come in several parts, with nothing but the index to tell them apart.
        waits = latest.state is State.PART_OPEN or (latest.state is State.TEXT_DONE and step == PART_DONE)
        return latest if waits else None

    def add_part(
        self,
        kind: TextKind | None,
        parts: PartList,
        index: int | None,
        event: Json | None = None,
        fields: Json | None = None,
    ) -> Part:
        """Open a part, with the server's event if there is one. A part of no known kind needs that or `fields`."""
        out, siblings = self._out, self.parts.setdefault(parts, [])
        part = Part(kind, parts, event["part"] if event else kind.empty_part() if kind else fields or {}, out)
        part.place = self.place | {parts.index_field: len(siblings)}
        for key in (None, len(siblings) if index is None else index):
            self._by_given_index[parts, kind, key] = part
        siblings.append(part)
        out.budget.kept += _PART_BYTES
        out.budget.keep(part.fields)
        if event is None:
            out.send({"type": f"{parts.events}.added", **part.place, "part": part.fields})
            return part
        if kind:
            part.preset = part.fields[kind.field]
            out.put(rules.ITEM_NOT_EMPTY, part.fields, kind.field, "")
        part.locate(event)
        out.forward(event)
        return part

    def is_cut(self, given: Json | None) -> bool:
        """Whether it is a call whose arguments have begun and do not parse, even as `given` has them."""
        if self.call is None or self.call.kind is not ARGUMENTS:
            return False
        arguments = self.call.best(given["arguments"] if given else "")
        return bool(arguments.strip()) and not parses(arguments)

    def is_blank(self, given: Json | None) -> bool:
        """Whether it is a function call with no arguments at all."""
        if self.call is None or self.call.kind is not ARGUMENTS:
            return False
        return not self.call.best(given["arguments"] if given else "").strip()

    def fill_blank(self, given: Json) -> None:
        """Give `{}` to a function call that has ended with no arguments."""
        assert self.call
        self._out.put(rules.ARGUMENTS_EMPTY, given, "arguments", self.call.text + "{}")
        self.call.preset = given["arguments"]

    def differs_from(self, given: Json) -> bool:
        """Whether a whole item says something else than this done one, and so is no repeat of it."""
        if self.call and self.given_call_id:
            return name_of(given.get("call_id")) not in ("", self.given_call_id)
        return "".join(texts_of(given)) not in ("", "".join(texts_of(self.whole())))

    def is_replay(self, given: Json) -> bool:
        """Whether this call, done as `given`, is only the one that it `repeats` once more."""
        return self.repeats is not None and says(given) == says(self.repeats.whole())

    def close_parts(self, given: Json, *, blame: bool) -> None:
        """Finish each part by the done item, and fill that with any text that it lacks.

        With `blame`, a part that is still open or was never added is a fault of the event being read.
        """
        parts = [self.call] if self.call else [part for each in self.parts.values() for part in each]
        for part in parts:
            if blame and not part.waiting and isinstance(rule := GRAMMAR.step(part.state, ITEM_DONE), Rule):
                self._out.findings.note(rule, "an item that is done before its text or its part")
        if self.call:
            field = CALLS[self.type].field
            self._out.put(rules.DONE_EMPTY, given, field, self.call.finish_text(given[field]))
            return
        streamed = "".join(part.text for part in parts if part.kind)
        # A server may lay the same text out otherwise in the item: as one part, or as a summary.
        laid_out_otherwise = streamed and streamed == "".join(texts_of(given)) and not self._has_layout_of(given)
        for each in () if laid_out_otherwise else PART_LISTS.get(self.type, ()):
            self._close_list(each, given)
        for part in parts:
            part.close()

    def _has_layout_of(self, given: Json) -> bool:
        return all(
            [part.kind for part in self.parts.get(parts, ())]
            == [kind_of(part, self.type, parts) for part in given.get(parts.field) or ()]
            for parts in PART_LISTS[self.type]
        )

    def _close_list(self, parts: PartList, given: Json) -> None:
        streamed = self.parts.get(parts, [])
        unmatched = {kind: deque(part for part in streamed if part.kind is kind) for kind in (None, *PARTS.values())}
        listed = given.get(parts.field) or []
        for copy in listed:
            kind = kind_of(copy, self.type, parts)
            if unmatched[kind]:
                part = unmatched[kind].popleft()
            elif kind and copy[kind.field]:
                part = self.add_part(kind, parts, None)
            else:
                continue
            if kind:
                self._out.put(rules.DONE_EMPTY, copy, kind.field, part.finish_text(copy[kind.field]))
            part.close(copy)
        # Text that was streamed as the item's other kind is not missing.
        said = {""} if listed else {"", *texts_of(given)}
        left = {id(part) for each in unmatched.values() for part in each if part.kind is None or part.text not in said}
        if left:
            missing = [part.whole() for part in streamed if id(part) in left]
            self._out.put(rules.DONE_EMPTY, given, parts.field, [*listed, *missing])
