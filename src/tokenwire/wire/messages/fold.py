"""An exact stream's events, folded into the message that the non-streaming call gives."""

import json
from collections.abc import Iterable

from tokenwire.core.json import Json
from tokenwire.wire.blocks.reporter import Reporter
from tokenwire.wire.blocks.sinks import BlockFold, TextConsumer
from tokenwire.wire.messages.content import DELTAS, JOINED, family_of, parse_input
from tokenwire.wire.messages.envelope import merge_given
from tokenwire.wire.values import copied, dumps


class _FoldedBlock:
    def __init__(self, start: Json) -> None:
        self.fields: Json = copied(start)
        self.pieces: list[str] = []

    def add(self, delta: Json) -> None:
        kind = delta["type"]
        known = DELTAS[kind].field if kind in DELTAS else None
        if kind in JOINED:
            self.pieces.append(delta[DELTAS[kind].field])
        elif kind == "citations_delta":
            if not isinstance(self.fields.get("citations"), list):
                self.fields["citations"] = []
            self.fields["citations"].append(delta["citation"])
        elif kind == "signature_delta" and delta["signature"]:
            self.fields["signature"] = delta["signature"]
        if len(delta) > 2 or not known:
            merge_given(self.fields, {key: value for key, value in delta.items() if key not in ("type", known)})

    def value(self) -> Json:
        block, text = dict(self.fields), "".join(self.pieces)
        family = family_of(block)
        if family in ("text", "thinking"):
            block[family] = (block[family] if isinstance(block.get(family), str) else "") + text
        elif text:
            block["input"] = parse_input(text) or {}  # The non-streaming call gives a cut call no input.
        if family == "thinking":
            block["signature"] = block.get("signature") or ""
        return block


def _with_signatures_in_place(blocks: Iterable[Json]) -> list[Json]:
    """Give a thought that has no signature the one that came later, alone. The API would refuse both blocks."""
    kept: list[Json] = []
    thought = None
    for block in blocks:
        if block["type"] == "thinking":
            if thought and not thought["signature"] and block["signature"] and not block["thinking"]:
                thought["signature"] = block["signature"]
                continue
            thought = block
        kept.append(block)
    return kept


class MessageFold(BlockFold):
    def __init__(self, reporter: Reporter | None = None) -> None:
        super().__init__(reporter)
        self._message: Json = {"id": None, "type": "message", "role": "assistant", "model": None, "content": []}
        self._message |= {"stop_reason": None, "stop_sequence": None}
        self._blocks: list[_FoldedBlock] = []

    def event(self, event: Json, raw: bytes | None) -> None:
        match event["type"]:
            case "content_block_delta":
                self._blocks[-1].add(event["delta"])
                self._report_delta(event["delta"])
            case "content_block_start":
                self._start(event["content_block"])
            case "content_block_stop" if event.get("incomplete") is True:
                self._blocks.pop()  # The server says that the block is no part of the answer.
            case "content_block_stop":
                self._stop()
            case "message_start":
                self._message |= copied(event["message"])
                for block in self._message["content"]:
                    self._start(block)
                    self._stop()
            case "message_delta":
                own = ("type", "content", "usage", "delta")
                merge_given(self._message, {k: v for k, v in (event | event["delta"]).items() if k not in own})
                merge_given(self._message["usage"], event["usage"])

    def run(self, event: Json) -> TextConsumer | None:
        append = self._blocks[-1].pieces.append
        # Further fields of a delta are the same all through a run.
        return None if self.reporter else lambda text, _: append(text)

    def _start(self, block: Json) -> None:
        self._blocks.append(_FoldedBlock(block))
        if block["type"] == "fallback" and isinstance(to := block.get("to"), dict) and to.get("model"):
            self._message["model"] = to["model"]
        if self.reporter and block["type"] == "tool_use":
            self.reporter.open_call(self._blocks[-1], str(block.get("id")), str(block.get("name")))

    def _report_delta(self, delta: Json) -> None:
        if not (reporter := self.reporter):
            return
        match delta["type"]:
            case "text_delta":
                reporter.text("text", delta["text"])
            case "thinking_delta":
                reporter.text("reasoning", delta["thinking"])
            case "input_json_delta":
                reporter.arguments(self._blocks[-1], delta["partial_json"])

    def _stop(self) -> None:
        if reporter := self.reporter:
            block = self._blocks[-1]
            if not any(block.pieces) and block.fields.get("input"):
                reporter.arguments(block, dumps(block.fields["input"]).decode())
            reporter.finish_call(block)

    def snapshot(self) -> Json:
        blocks = _with_signatures_in_place(block.value() for block in self._blocks)
        # The API refuses an empty text block that is sent back to it.
        content = [block for block in blocks if block["type"] != "text" or block["text"] or block.get("citations")]
        # The copy also replaces half a character in a field that no rule reads.
        message: Json = json.loads(dumps({**self._message, "content": content}))
        return message
