"""The bytes of a Responses stream, repaired, as events. No I/O."""

from dataclasses import dataclass
from typing import Any

import msgspec

from tokenwire.core import events
from tokenwire.core.json import Json
from tokenwire.dialects.responses import custom
from tokenwire.upstream.translation.block_events import BlockEvents, as_string
from tokenwire.upstream.translation.reading import Exchange, report_lost
from tokenwire.upstream.translation.responses_request import REASONING_ITEMS
from tokenwire.wire.frame import Options
from tokenwire.wire.responses.reader import ResponsesReader
from tokenwire.wire.values import copied

_CALLS = ("function_call", "custom_tool_call")


class _Token(msgspec.Struct):
    token: str
    logprob: float | None = None
    bytes: list[int] | None = None
    top_logprobs: list["_Token"] = []


@dataclass
class _Reasoning:
    position: int
    part: tuple[str, Any] | None = None
    """The event type and the index of the part whose text came last."""


class ResponsesEvents(BlockEvents):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._reader = ResponsesReader(self, Options(exchange.body, live=True))
        self._wants_logprobs = exchange.request.top_logprobs is not None
        self._reasoning: dict[int, _Reasoning] = {}

    def _read(self, event: Json) -> None:
        match event["type"].removeprefix("response."):
            case "output_text.delta":
                self._add_text("text", event["delta"], self._logprobs(event))
            case "function_call_arguments.delta":
                self._add_arguments(event["output_index"], event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                part = event["type"], event.get("summary_index", event.get("content_index"))
                self._add_reasoning(event["output_index"], part, event["delta"])
            case "refusal.delta":
                self._add_text("refusal", event["delta"])
            case "output_item.added":
                self._start_item(event["output_index"], event["item"])
            case "output_item.done":
                self._end_item(event["output_index"], event["item"])
            case "output_text.annotation.added":
                report_lost("annotations")
            case "completed" | "incomplete" as status:
                self._read_ending(event["response"], status)

    def _logprobs(self, event: Json) -> list[events.TokenLogprob]:
        if not self._wants_logprobs:
            return []
        try:
            entries = msgspec.to_builtins(msgspec.convert(copied(event.get("logprobs") or []), list[_Token]))
        except msgspec.ValidationError:
            report_lost("malformed logprobs")
            return []
        return list(map(self._logprob, entries))

    def _start_item(self, index: int, item: Json) -> None:
        if item.get("type") in _CALLS:
            self._open_call(index, item.get("call_id"), item.get("name"))
        elif item.get("type") == "reasoning":
            self._reasoning[index] = _Reasoning(self._position)
        elif item.get("type") != "message":
            report_lost(item.get("type"))

    def _add_reasoning(self, index: int, part: tuple[str, Any], text: str) -> None:
        reasoning = self._reasoning[index]
        # An item with both reasoning and a summary of it would say everything twice.
        if not text or (reasoning.part and reasoning.part[0] != part[0]):
            return
        self._add_text("reasoning", text if reasoning.part in (None, part) else f"\n\n{text}")
        reasoning.part = part

    def _end_item(self, index: int, item: Json) -> None:
        if item.get("type") == "custom_tool_call":
            self._end_call(index, custom.as_arguments(as_string(item.get("input"))))
        elif item.get("type") == "function_call":
            self._end_call(index, as_string(item.get("arguments")).strip() or "{}")
        elif index in self._reasoning:
            self._keep_reasoning(index, item)
        elif item.get("phase"):
            report_lost("phase")

    def _keep_reasoning(self, index: int, item: Json) -> None:
        # With neither, all that is left is an id, which names nothing on an upstream that stored nothing.
        if (encrypted := item.get("encrypted_content")) or item.get("content"):
            block = {name: item[name] for name in REASONING_ITEMS["reasoning"] if item.get(name)}
            # Some servers end all items last. Their plain reasoning is not worth an empty part after the answer.
            shown = bool(encrypted) or self._parts.ends_in("reasoning")
            self._sign(
                index, {"type": "reasoning", "summary": [], **block}, self._reasoning[index].position, shown=shown
            )

    def _read_ending(self, response: Json, status: str) -> None:
        # Some servers give the encrypted reasoning only here.
        for index, item in enumerate(response["output"]):
            if index in self._reasoning and index not in self._signed and item.get("type") == "reasoning":
                self._keep_reasoning(index, item)
        match response.get("incomplete_details"):
            case {"reason": "content_filter"} if status == "incomplete":
                self._reason = "content_filter"
            case _ if status == "incomplete":
                self._reason = "length"
