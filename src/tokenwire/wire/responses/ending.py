"""The response's last event: closing what is still open, and a final `output` that repeats the done items."""

from collections import deque
from typing import Any

from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.wire.findings import quote
from tokenwire.wire.responses import grammar, rules
from tokenwire.wire.responses.directory import could_be
from tokenwire.wire.responses.grammar import CALLS, GRAMMAR, PART_LISTS, State
from tokenwire.wire.responses.item import Item
from tokenwire.wire.responses.outbox import Outbox
from tokenwire.wire.responses.output import Output
from tokenwire.wire.responses.shapes import name_of, repair_item, says, texts_of
from tokenwire.wire.rules import Rule
from tokenwire.wire.values import MAX_ITEMS, TooLarge, copied


class FinalOutput:
    """The items that the last event lists, each paired with the streamed item that it repeats."""

    def __init__(self, response: Json, output: Output, out: Outbox) -> None:
        self._response, self._output, self._out = response, output, out
        given: Any = response.get("output")
        self._copies = [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []
        if len(self._copies) > MAX_ITEMS:
            raise TooLarge(f"more than {MAX_ITEMS:,} output items")
        for copy in self._copies:
            repair_item(copy, out)
        self._copy_of: dict[Item, Json] = {}
        self._pair()

    def _pair(self) -> None:
        named: dict[tuple[str, str], deque[Item]] = {}
        for each in self._output.items:
            named.setdefault((each.type, each.given_call_id or each.given_id), deque()).append(each)
        strangers = []
        for copy in self._copies:
            name = name_of(copy.get("call_id")) or name_of(copy.get("id"))
            if name and (namesakes := named.get((copy["type"], name))):
                self._copy_of[namesakes.popleft()] = copy
            else:
                strangers.append(copy)
        left = [item for item in self._output.items if item not in self._copy_of]
        for copy in strangers:
            checkpoint()
            if item := next((item for item in left if could_be(item, copy)), None):
                self._copy_of[item] = copy
                left.remove(item)
        self._drop_repeats()
        for item, copy in list(self._copy_of.items()):
            # Clients that read only done items would get nothing, so such text goes out as an item of its own.
            done_empty = item.type == "message" and item.state is State.ITEM_DONE and not any(texts_of(item.whole()))
            if done_empty and any(texts_of(copy)):
                del self._copy_of[item]

    def _drop_repeats(self) -> None:
        """Leave out a second copy of a streamed item, which would otherwise go out as an item of its own."""
        paired = set(map(id, self._copy_of.values()))
        said = {says(copy) for copy in self._copy_of.values() if any(texts_of(copy))}
        self._copies = [copy for copy in self._copies if id(copy) in paired or says(copy) not in said]

    def has_cut_call(self, *, done_too: bool = False) -> bool:
        """Whether no event has the whole arguments of a call that was never done, or with `done_too` was done last."""
        waiting = self._output.waiting and not done_too and self._output.waiting[0]
        still_open = (item for item in self._output.items if item.state is State.ITEM_OPEN and item is not waiting)
        return any(item.is_cut(self._copy_of.get(item)) for item in still_open)

    def close(self, *, cut_short: bool) -> None:
        """Close the open items, stream those that only the last event has, and put its `output` right."""
        output, out = self._output, self._out
        output.release(self._copy_of.get(output.waiting[0]) if output.waiting else None, cut_short=cut_short)
        for item in output.items:
            if isinstance(rule := GRAMMAR.step(item.state, grammar.END), Rule):
                self._close(item, rules.HOSTED_NOT_DONE if item.hosted else rule, cut_short)
            elif item in self._copy_of:
                self._repeat(item, self._copy_of[item])
        paired = set(map(id, self._copy_of.values()))
        for copy in self._copies:
            if id(copy) not in paired:
                out.findings.note(rules.ITEM_NOT_ADDED, "an item that only the last event has")
                item = output.implied(copy)
                self._copy_of[item] = copy
                self._close(item, None, cut_short)
        if all(item in self._copy_of for item in output.announced):
            listed = self._copies  # The server's order is the one to send back as input.
        else:
            listed = [self._copy_of.get(item) or item.whole() for item in output.announced]
        if listed != self._response.get("output"):
            out.findings.edit(rules.OUTPUT_DIFFERS, quote(self._response, "output"))
            self._response["output"] = listed

    def _close(self, item: Item, broken: Rule | None, cut_short: bool) -> None:
        output, out, copy = self._output, self._out, self._copy_of.get(item)
        status = "incomplete" if cut_short else "completed"
        # Some clients run every call that is done, so one that the token limit cut stays open.
        unfinished = cut_short and (item.is_cut(copy) or item.is_blank(copy))
        if unfinished and item.index is None and copy is None:
            return
        given = copy or copied(item.whole(status))
        output.prepare(item, given)
        if unfinished:
            return
        if broken:
            out.findings.note(broken, f"no done event for the {item.type} item")
        if item.is_blank(given):
            item.fill_blank(given)
        elif item.is_cut(given):
            output.unparsed.append(({"arguments": given["arguments"]}, out.findings.position))
        output.close(item, given, blame=False, status=status)
        out.send({"type": "response.output_item.done", "output_index": item.index, "item": given})

    def _repeat(self, item: Item, copy: Json) -> None:
        """Hold the last event's copy of an item to the done one. Fields that it adds or renews stay."""
        item.hold_to_identity(copy)
        done = item.whole()
        said = "".join(texts_of(done))
        if said and "".join(texts_of(copy)) != said:
            call = CALLS.get(item.type)
            for field in [call.field] if call else [parts.field for parts in PART_LISTS[item.type]]:
                if field in done:
                    self._out.put(rules.OUTPUT_DIFFERS, copy, field, done[field])
                elif copy.get(field):
                    self._out.put(rules.OUTPUT_DIFFERS, copy, field, [])
        if name_of(done.get("status")) and copy.get("status") == "in_progress":
            self._out.put(rules.OUTPUT_DIFFERS, copy, "status", done["status"])
        if done.get("encrypted_content") and not copy.get("encrypted_content"):
            self._out.put(rules.OUTPUT_DIFFERS, copy, "encrypted_content", done["encrypted_content"])
