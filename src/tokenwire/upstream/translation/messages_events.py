"""The bytes of a Messages stream, repaired, as events. No I/O."""

from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.upstream.translation.block_events import BlockEvents, as_string
from tokenwire.upstream.translation.reading import Exchange, report_lost
from tokenwire.wire.frame import Options
from tokenwire.wire.messages.reader import MessagesReader
from tokenwire.wire.values import dumps

_CUT_SHORT: dict[str, events.FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
}


class MessagesEvents(BlockEvents):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._reader = MessagesReader(self, Options(exchange.body, live=True))
        self._block: Json = {}
        """The one that is open, as it started."""
        self._index = 0
        self._thinking: list[str] = []
        self._signature: list[str] = []

    def _read(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._add_delta(event["delta"])
            case "content_block_start":
                self._start_block(event["content_block"])
            case "content_block_stop":
                self._stop_block()
            case "message_start":
                for block in event["message"].get("content") or ():
                    self._start_block(block)
                    self._stop_block()
            case "message_delta":
                self._read_ending(event["delta"])

    def _start_block(self, block: Json) -> None:
        self._block, self._index = block, self._index + 1
        match block.get("type"):
            case "text":
                self._add_text("text", block.get("text"))
            case "thinking":
                self._thinking, self._signature = [], [as_string(block.get("signature"))]
                self._add_thinking(as_string(block.get("thinking")))
            case "redacted_thinking":
                self._sign(self._index, {"type": block["type"], "data": as_string(block.get("data"))}, self._position)
            case "tool_use":
                self._open_call(self._index, block.get("id"), block.get("name"))
            case other:
                report_lost(other)

    def _add_delta(self, delta: Json) -> None:
        match delta.get("type"):
            case "text_delta":
                self._add_text("text", delta.get("text"))
            case "input_json_delta":
                self._add_arguments(self._index, delta.get("partial_json"))
            case "thinking_delta":
                self._add_thinking(as_string(delta.get("thinking")))
            case "signature_delta":
                self._spend_on(signature := as_string(delta.get("signature")), opens_part=False)
                self._signature.append(signature)
            case other:
                report_lost(other)

    def _add_thinking(self, text: str) -> None:
        self._add_text("reasoning", text)
        self._thinking += [text] if text else []

    def _stop_block(self) -> None:
        if self._block.get("type") == "tool_use":
            self._end_call(self._index, dumps(self._block.get("input") or {}).decode())
        elif self._block.get("type") == "thinking" and (self._thinking or any(self._signature)):
            block = {"type": "thinking", "thinking": "".join(self._thinking), "signature": "".join(self._signature)}
            self._sign(self._index, block, self._position)

    def _read_ending(self, delta: Json) -> None:
        if (reason := as_string(delta.get("stop_reason"))) == "schema_enforcement_failed":
            raise ApiError("The upstream could not hold its answer to the schema.", status=502, code=reason)
        self._reason = _CUT_SHORT.get(reason, "stop")
        self._stop = as_string(delta.get("stop_sequence")) or None
