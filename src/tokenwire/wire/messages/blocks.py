"""A message's blocks, sent one after another however they came.

Deltas find their block by the index and the kind that the server gave them. A block that starts while another is
open ends that one, unless that one may still get something that it cannot do without. Then it waits.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire.blocks.reader import BlockReader
from tokenwire.wire.blocks.rules import EVENT_FIELD
from tokenwire.wire.characters import SurrogateBuffer
from tokenwire.wire.messages import rules
from tokenwire.wire.messages.content import DELTAS, JOINED, Family, empty_block, family_of, parse_input, take_content
from tokenwire.wire.rules import JSON_INVALID
from tokenwire.wire.values import MAX_ITEMS, TooLarge, dumps, excerpt, integer

_BYTES_PER_BLOCK = 1024


@dataclass(eq=False)
class _Block:
    family: Family
    content: Json
    position: int | None
    characters: SurrogateBuffer
    waiting: list[Json] = field(default_factory=list)
    """Its events, while an earlier block is open."""
    input: list[str] = field(default_factory=list)
    preset: Json | None = None
    """The input or signature that its start had, which counts only if no delta brings one."""
    signed: bool = False
    stop: Json | None = None
    """The server's stop, once that has come."""
    closed: bool = False


class Blocks:
    def __init__(
        self, reader: BlockReader, follow: Callable[[Json, str, Callable[[str], object] | None], None]
    ) -> None:
        """`follow` starts a run after an exact delta, given the field of its text and what must keep each text."""
        self.count = 0
        """The blocks that have been closed, which is the index of the open one."""
        self.kinds: set[str] = set()
        """The types of those blocks."""
        self.bad_call: _Block | None = None
        """The first call whose input is no object. Its stop, and all after it, are held."""
        self._reader = reader
        self._follow = follow
        self._findings = reader.findings
        self._queue: deque[_Block] = deque()
        """The open block, and those that wait for it."""
        self._by_index: dict[int | None, dict[Family, _Block]] = {}
        self._latest: int | None = None
        self._call_ids: set[str] = set()
        self._send: Callable[[Json, bytes | None], None] = reader.send

    @property
    def began(self) -> bool:
        return bool(self.count or self._by_index)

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
        if family == "call" and not self._repair_call(content, index):
            return
        if family in ("text", "thinking") and not isinstance(content.get(family), str):
            self._findings.edit(EVENT_FIELD, content)
            content[family] = "" if content.get(family) is None else dumps(content[family]).decode()
        if deltas := take_content(content):
            self._findings.edit(rules.BLOCK_NOT_EMPTY, deltas[0][DELTAS[deltas[0]["type"]].field])
        for replaced in self._by_index.pop(index, {}).values():
            replaced.stop = replaced.stop or {"type": "content_block_stop"}
        block = self._add(family, content, index, event)
        for delta in deltas:
            made = {"type": "content_block_delta", "index": self.count, "delta": delta}
            if delta["type"] in ("input_json_delta", "signature_delta"):
                block.preset = made
            else:
                self._fill(block, made)

    def _repair_call(self, call: Json, index: int | None) -> bool:
        """Make a call's start exact, and return whether it is to be sent."""
        if not (isinstance(call.get("name"), str) and call["name"]):
            self._reader.give_up(rules.CALL_UNNAMED, f"A tool call has no name: {excerpt(call)}")
            return False
        earlier = self._by_index.get(index, {}).get("call")
        if earlier and earlier.content == call and not earlier.stop:
            self._findings.note(rules.BLOCK_START_REPEATED, call)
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

    def _add(self, family: Family, content: Json, index: int | None, event: Json) -> _Block:
        block = _Block(family, content, self._findings.position, SurrogateBuffer(self._findings))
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
    def _can_end(block: _Block, before: _Block) -> bool:
        if block.family == "call":
            return bool(block.input) and parse_input("".join(block.input)) is not None
        # A call can wait for the signature of the thought before it. Text goes out as it comes.
        return not (block.family == "thinking" and not block.signed and before.family == "call")

    def delta(self, event: Json) -> None:
        delta = event.get("delta")
        if not isinstance(delta, dict) or not self._repair_delta(delta):
            self._reader.give_up(JSON_INVALID, f"A delta cannot be read: {excerpt(event)}")
            return
        index, kind = integer(event.get("index")), DELTAS.get(delta["type"])
        here = self._by_index.get(index if index in self._by_index else self._latest, {})
        block = here.get(kind.family) if kind else next(iter(here.values()), None)
        if kind and not block and (other := here.get("other")) and kind.family == "call":
            block = other  # A kind of block that is newer than this reader may take input too.
        if block and not block.closed:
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

    def _repair_delta(self, delta: Json) -> bool:
        """Give a delta its type and a string, and return whether that could be done."""
        if not isinstance(delta.get("type"), str) or delta["type"] in ("text", "thinking"):
            self._findings.edit(EVENT_FIELD, delta)
            delta["type"] = next((name for name, kind in DELTAS.items() if kind.field in delta), None)
        if not (kind := DELTAS.get(delta["type"])):
            return bool(delta["type"])
        value = delta.get(kind.field)
        if kind.field == "citation":
            return isinstance(value, dict)
        if not isinstance(value, str):
            if kind.field not in delta and len(delta) > 1:
                return False  # Its text may be under another name, and dropping it would leave a hole.
            self._findings.edit(EVENT_FIELD, delta)
            delta[kind.field] = "" if value is None else dumps(value).decode()
        return True

    def _fill(self, block: _Block, event: Json) -> None:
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
        if block.family == "call" and text:
            if text.isspace() and not block.input:
                self._findings.note(rules.INPUT_BLANK, delta)
                return
            self._keep_input(block, text)
        raw = self._put(block, event)
        if raw and text and not (block.signed or block.characters.held):
            keep = partial(self._keep_run_input, block) if block.family == "call" else None
            self._follow(event, name, keep)

    def _keep_input(self, block: _Block, text: str) -> None:
        self._reader.budget.keep(text)
        block.input.append(text)

    def _keep_run_input(self, block: _Block, text: str) -> None:
        self._keep_input(block, text)
        self._reader.budget.check()  # A run passes by the reader, which checks after each event.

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
        self._send = self._reader.hold
        while self._queue:
            self._close_first()

    def _advance(self) -> None:
        while self._queue and self._queue[0].stop:
            self._close_first()

    def _close_first(self) -> None:
        block = self._queue[0]
        if block.preset and not (block.input or block.signed):
            self._fill(block, block.preset)
        for kind in block.characters.held:  # Half a character, whose other half never came.
            delta = {"type": kind, DELTAS[kind].field: "\ufffd"}
            block.input += ["\ufffd"] * (block.family == "call")
            self._put(block, {"type": "content_block_delta", "delta": delta})
        stop = block.stop or {"type": "content_block_stop"}
        left_out = stop.get("incomplete") is True
        if block.family == "call" and not left_out and parse_input("".join(block.input)) is None:
            # The SDKs make a valid input of half a call's JSON, so only the stop reason can excuse it.
            self.bad_call, self._send = self.bad_call or block, self._reader.hold
        self._put(block, stop)
        block.closed = True
        if not left_out:
            self.kinds.add(block.content["type"])
        if block is not self.bad_call:
            block.content, block.input = {}, []
        self._queue.popleft()
        self.count += not left_out
        if self._queue:
            waiting, self._queue[0].waiting = self._queue[0].waiting, []
            for event in waiting:
                self._put(self._queue[0], event)
        if len(self._queue) <= 1:
            self._reader.budget.deferred = 0

    def _put(self, block: _Block, event: Json) -> bytes | None:
        """Send a block's event under its index, or let it wait. Return its bytes if it went as it came."""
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
        self._send(event, raw)
        return raw


def _index_fault(event: Json, right: int) -> str:
    return f"{excerpt(event['index'])} for block {right}" if "index" in event else "no `index`"
