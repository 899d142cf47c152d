"""A message's blocks, sent one after another however they came.

Deltas find their block by the index and the kind that the server gave them. A block that starts while another is
open ends that one, unless that one may still get something that it cannot do without. Then it waits. Likewise the
stop of a block that lacks its input or its signature is held, until the next block shows that they are not just late.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire.arguments import ArgumentsRepairer, ArgumentsRules
from tokenwire.wire.blocks.reader import BlockReader, Held
from tokenwire.wire.blocks.rules import EVENT_FIELD, SECOND_ANSWER
from tokenwire.wire.characters import SurrogateBuffer
from tokenwire.wire.messages import rules
from tokenwire.wire.messages.block import Block
from tokenwire.wire.messages.content import (
    DELTAS,
    JOINED,
    DeltaKind,
    Family,
    empty_block,
    family_of,
    parse_input,
    repair_delta,
    take_content,
)
from tokenwire.wire.rules import JSON_INVALID
from tokenwire.wire.values import MAX_ITEMS, TooLarge, dumps, excerpt, integer

_BYTES_PER_BLOCK = 1024
_HEADER = ("type", "id", "name")
_INPUT_RULES = ArgumentsRules(rules.INPUT_CUMULATIVE, rules.INPUT_BLANK)


class Blocks:
    def __init__(self, reader: BlockReader, follow: Callable[[Json, str, Callable[[str], bool] | None], None]) -> None:
        """`follow` starts a run after an exact delta, given the field of its text and what must accept each text."""
        self.count = 0
        """The blocks that have been closed, which is the index of the open one."""
        self.kinds: set[str] = set()
        """The types of those blocks."""
        self.bad_call: Block | None = None
        """The first call whose input is no object. Its stop, and all after it, are held."""
        self.may_restart = False
        """`message_start` has come again, so a block that starts anew is a retry's."""
        self._reader = reader
        self._follow = follow
        self._findings = reader.findings
        self._queue: deque[Block] = deque()
        """The open block, and those that wait for it."""
        self._by_index: dict[int | None, dict[Family, Block]] = {}
        self._latest: int | None = None
        self._call_ids: set[str] = set()
        self._doubted: list[tuple[Held, str]] = []
        """Held pieces of input, each with the text that its bytes have."""
        self._finished = False

    @property
    def began(self) -> bool:
        return bool(self.count or self._by_index)

    @property
    def awaits_input(self) -> bool:
        """Whether the server has left a call open that has no input at all."""
        return any(block.input and not (block.stop or block.filled or block.preset) for block in self._queue)

    @property
    def open(self) -> bool:
        """Whether the server has left a block open."""
        return any(block.stop is None for block in self._queue)

    def came_whole(self, content: list[Json]) -> None:
        """Count the blocks that `message_start` holds."""
        self.count = len(content)
        self.kinds.update(block["type"] for block in content)

    def start(self, event: Json) -> None:
        content = event.get("content_block")
        if not isinstance(content, dict) or not isinstance(content.get("type"), str):
            self._reader.give_up(JSON_INVALID, f"A block has no type: {excerpt(event)}")
            return
        family, index = family_of(content), integer(event.get("index"))
        if self.may_restart and any(each.filled or each.closed for each in self._by_index.get(index, {}).values()):
            self._reader.give_up(SECOND_ANSWER, "The message began again, inside itself.")
            return
        if repeated := self._repeated_by(content, index):
            self._findings.note(rules.BLOCK_START_REPEATED, content)
            self._by_index[index], self._latest = {family: repeated}, index
            self._fill_from_start(repeated, take_content(content))
            return
        if family == "call" and not self._repair_call(content):
            return
        if family in ("text", "thinking") and not isinstance(content.get(family), str):
            self._findings.edit(EVENT_FIELD, content)
            content[family] = "" if content.get(family) is None else dumps(content[family]).decode()
        if deltas := take_content(content):
            self._findings.edit(rules.BLOCK_NOT_EMPTY, deltas[0][DELTAS[deltas[0]["type"]].field])
        for replaced in self._by_index.pop(index, {}).values():
            replaced.stop = replaced.stop or {"type": "content_block_stop"}
        self._fill_from_start(self._add(family, content, index, event), deltas)

    def _repeated_by(self, content: Json, index: int | None) -> Block | None:
        """The block that a start only starts again."""
        family = family_of(content)
        earlier = self._by_index.get(index, {}).get(family)
        if family != "call":
            over = not earlier or family == "other" or earlier.stop or earlier.signed or earlier.closed
            return None if over else earlier
        if not self._queue:
            return None
        call = earlier if earlier and not earlier.closed else self._queue[-1]
        if not call.input or any(content.get(key) not in (None, "", call.content[key]) for key in _HEADER):
            return None
        # Under a new index, a server may give a second call to the same tool the same id, or none.
        goes_on = (call is earlier and not call.stop) or (call.lingers and (call is earlier or call.filled))
        return call if not content.get("name") or (content.get("id") and goes_on) else None

    def _fill_from_start(self, block: Block, deltas: list[Json]) -> None:
        for delta in deltas:
            made = {"type": "content_block_delta", "index": self.count, "delta": delta}
            if delta["type"] in ("input_json_delta", "signature_delta") and not block.lingers:
                block.preset = made
            else:
                self._fill(block, made)

    def _repair_call(self, call: Json) -> bool:
        """Make a call's start exact, and return whether it is to be sent."""
        if not (isinstance(call.get("name"), str) and call["name"]):
            self._reader.give_up(rules.CALL_UNNAMED, f"A tool call has no name: {excerpt(call)}")
            return False
        if not (isinstance(call.get("id"), str) and call["id"]) or call["id"] in self._call_ids:
            self._findings.edit(rules.CALL_ID, {"id": call["id"]} if "id" in call else "no `id`")
            call["id"] = self._reader.made_id("toolu_")
        self._reader.budget.keep(call["id"])
        self._call_ids.add(call["id"])
        if not isinstance(call.get("input"), dict):
            self._findings.edit(EVENT_FIELD, {"input": call["input"]} if "input" in call else "no `input`")
            call["input"] = call.get("input") or {}
        return True

    def _add(self, family: Family, content: Json, index: int | None, event: Json) -> Block:
        findings = self._findings
        block = Block(family, content, findings.position, SurrogateBuffer(findings), None)
        if family == "call":
            block.input = ArgumentsRepairer(findings, self._reader.budget, "partial_json", _INPUT_RULES)
        self._by_index.setdefault(index, {})[family] = block
        self._latest = index
        self._reader.budget.kept += _BYTES_PER_BLOCK + len(content["type"])
        self._queue.append(block)
        if len(self._queue) > MAX_ITEMS:
            raise TooLarge(f"more than {MAX_ITEMS} blocks open at once")
        # Each call is tried once here, since that parses its input.
        if len(self._queue) == 2 and self._can_end(self._queue[0], before=block):
            self._close_first()
        self._advance()
        self._put(block, event)
        return block

    @staticmethod
    def _can_end(block: Block, before: Block) -> bool:
        # A call can wait for the signature of the thought before it. Text goes out as it comes.
        return block.whole or (block.family == "thinking" and before.family != "call")

    def delta(self, event: Json) -> None:
        delta = event.get("delta")
        if not isinstance(delta, dict) or not repair_delta(delta, self._findings):
            self._reader.give_up(JSON_INVALID, f"A delta cannot be read: {excerpt(event)}")
            return
        index, kind = integer(event.get("index")), DELTAS.get(delta["type"])
        here = self._by_index.get(index if index in self._by_index else self._latest, {})
        if block := self._taker(here, kind):
            if block.lingers:
                self._findings.note(rules.DELTA_LATE, event)
            self._fill(block, event)
            return
        misplaced = any(not each.closed for each in here.values())
        self._findings.note(rules.DELTA_MISPLACED if misplaced else rules.BLOCK_START_MISSING, event)
        if not kind:
            self._reader.give_up(JSON_INVALID, f"A delta belongs to no block: {excerpt(event)}")
        elif not delta[kind.field] or (kind.family == "call" and delta[kind.field].isspace()):
            return
        elif kind.family == "call":
            self._reader.give_up(rules.CALL_UNNAMED, f"Tool input came for no open call: {excerpt(delta)}")
        else:
            content = empty_block(kind.family)
            start = {"type": "content_block_start", "content_block": content}
            self._fill(self._add(kind.family, content, index, start), event)

    def _taker(self, here: dict[Family, Block], kind: DeltaKind | None) -> Block | None:
        """The block that a delta belongs to. `here` has those under its index."""
        block = here.get(kind.family) if kind else next(iter(here.values()), None)
        if kind and not block and kind.family == "call":
            block = here.get("other")  # A kind of block that is newer than this reader may take input too.
        if block and not block.closed:
            return block
        # Some servers never move the index of their deltas on. A call that never had input may be what is meant.
        latest = self._queue[-1] if self._queue else None
        stale = all(each.closed and (each.filled or each.family != "call") for each in here.values())
        fits = latest and kind and latest.family == kind.family and not latest.stop
        return latest if stale and fits else None

    def _fill(self, block: Block, event: Json) -> None:
        if block.lingers and block.stop:
            block.lingers = False
            after = self._reader.withdraw(block.stop)
            self._reader.held += after
            self._fill(block, event)
            self._linger(block)
            return
        delta = event["delta"]
        kind = delta["type"]
        if kind == "signature_delta":
            block.signed = block.signed or bool(delta["signature"])
        if kind not in JOINED:
            self._put(block, event)
            return
        name = DELTAS[kind].field
        text = delta[name] = block.characters.join(kind, delta[name])
        if kind == "thinking_delta" and block.signed:
            self._findings.note(rules.SIGNATURE_EARLY, delta)
        if block.input:
            if text.isspace() and block.input.empty:
                self._findings.note(rules.INPUT_BLANK, delta)
                return
            block.input.add(delta)
        block.filled = block.filled or bool(delta[name])
        if self._put(block, event) and text and not (block.signed or block.characters.held or block.stop):
            self._follow(event, name, block.input.add_if_plain if block.input else None)

    def stop(self, event: Json) -> None:
        index = integer(event.get("index"))
        here = self._by_index.get(index if index in self._by_index else self._latest, {})
        stopped = [block for block in here.values() if block.stop is None]
        if not stopped:
            self._findings.note(rules.BLOCK_STOP_STRAY, event)
        for block in stopped:
            block.stop = event if block is stopped[0] else {"type": "content_block_stop"}
        self._advance()

    def finish(self) -> None:
        """Close every block, for a message that has ended. An error may yet follow, so the events are held."""
        self._finished = True
        while self._queue:
            self._close_first()

    def reopen_for(self, start: Json) -> bool:
        """Take blocks again after `finish`, if this start goes on from the last one. Returns whether it does."""
        self._finished = (index := integer(start.get("index"))) is None or index in self._by_index
        return not self._finished

    def release(self) -> None:
        """Let the held events go, unless a block still needs them held."""
        if not self._must_hold:
            self._reader.release()

    @property
    def _must_hold(self) -> bool:
        return bool(self._finished or self.bad_call or (self._queue and self._queue[0].unsettled))

    def _advance(self) -> None:
        while self._queue and (block := self._queue[0]).stop:
            if len(self._queue) == 1:
                if not block.lingers and not (block.preset or block.whole or _left_out(block.stop)):
                    self._linger(block)
                if block.lingers:
                    return
            self._close_first()

    def _linger(self, block: Block) -> None:
        assert block.stop
        self._settle(block)
        block.lingers = True
        self._put(block, block.stop)

    def _settle(self, block: Block) -> None:
        """Send all that must come before a block's stop."""
        if block.preset and not (block.signed or (block.input and block.filled)):
            self._fill(block, block.preset)
        for kind in list(block.characters.held):  # Half a character, whose other half never came.
            del block.characters.held[kind]
            self._fill(block, {"type": "content_block_delta", "delta": {"type": kind, DELTAS[kind].field: "\ufffd"}})
        if block.input:
            block.input.settle()
            block.input.sent()
            self._drop_stale_bytes()

    def _close_first(self) -> None:
        block = self._queue[0]
        stop = block.stop or {"type": "content_block_stop"}
        left_out = _left_out(stop)
        if not block.lingers:
            self._settle(block)
        if block.input and not left_out and parse_input(block.input.text) is None:
            # The SDKs make a valid input of half a call's JSON, so only the stop reason can excuse it.
            self.bad_call = self.bad_call or block
        if not block.lingers:
            self._put(block, stop)
        block.closed, block.lingers = True, False
        if not left_out:
            self.kinds.add(block.content["type"])
        if block is not self.bad_call:
            block.content, block.input = {}, None
        self._queue.popleft()
        self.count += not left_out
        if self._queue:
            waiting, self._queue[0].waiting = self._queue[0].waiting, []
            for event in waiting:
                self._put(self._queue[0], event)
        if len(self._queue) <= 1:
            self._reader.budget.deferred = 0

    def _put(self, block: Block, event: Json) -> bytes | None:
        """Send a block's event under its index, or let it wait. Return its bytes if it went at once, as it came."""
        if block is not self._queue[0]:
            self._reader.budget.defer(event)
            block.waiting.append(event)
            return None
        given: Any = event.get("index")
        raw = self._reader.raw_of(event)
        if type(given) is not int or given != self.count:
            if event is self._reader.current:
                self._findings.note(rules.BLOCK_INDEX, _index_fault(event, self.count))
            event["index"], raw = self.count, None
        if not block.unsettled:
            self._drop_stale_bytes()
        if not self._must_hold:
            self._reader.release()
            self._reader.send(event, raw)
            return raw
        held = self._reader.hold(event, raw)
        if raw and block.unsettled and event["type"] == "content_block_delta" and "partial_json" in event["delta"]:
            self._doubted.append((held, event["delta"]["partial_json"]))
        return None

    def _drop_stale_bytes(self) -> None:
        for held, text in self._doubted:
            if held.event["delta"]["partial_json"] != text:
                held.raw = None
        self._doubted.clear()


def _left_out(stop: Json) -> bool:
    """Whether a stop says that its block is no part of the answer."""
    return stop.get("incomplete") is True


def _index_fault(event: Json, right: int) -> str:
    return f"{excerpt(event['index'])} for block {right}" if "index" in event else "no `index`"
