"""The bytes of a chat stream, repaired, as events. No I/O."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from secrets import token_hex
from typing import Any

from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.request import Request
from tokenwire.upstream.translation.cache import Recollection
from tokenwire.upstream.translation.parts import OutOfOrder, Part, Parts
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.delta import REASONING_FIELDS
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.findings import Finding
from tokenwire.wire.merge import merge_delta, value_of
from tokenwire.wire.values import integer, whole_characters

# Fields of a message that its upstream wants back beside the calls: OpenRouter's, Gemini's, Copilot's, LiteLLM's.
_OPAQUE = ("reasoning_details", "extra_content", "reasoning_opaque", "thinking_blocks")
_WITHOUT_A_PLACE = ("annotations", "audio", "images", "executed_tools", "native_content")
_MATCHED_STOP = ("stop_reason", "matched_stop", "stopping_word")

log = logging.getLogger("tokenwire")


@cache
def report(change: str) -> None:
    """Log a change once. It is one of a fixed few, and holds nobody's text."""
    log.warning("Translation %s.", change)


@dataclass
class _Choice:
    parts: Parts
    calls: dict[int, tuple[Part, Json]] = field(default_factory=dict)
    """Each with its vendor fields."""
    opaque: Json = field(default_factory=dict)
    logprobs: list[events.TokenLogprob] = field(default_factory=list)
    """Of tokens whose text has not come yet."""
    reason: str = "stop"
    stop: str | None = None


class ChatEvents:
    def __init__(
        self, request: Request, body: Json, recalled: Recollection, explain: Callable[[Json], ApiError]
    ) -> None:
        """`body` is what the upstream was asked. `explain` reads an error object that ends the stream."""
        self.ended = False
        self.began = False
        """The upstream has sent a chunk of an answer."""
        self._stops = request.stop
        self._wants_logprobs = request.top_logprobs is not None
        self._recalled = recalled
        self._explain = explain
        # Some servers that refuse `stream_options` report usage anyway.
        self._asked = replace(Asked.read(body), usage=True)
        self._reader = Reader(self, self._asked, live=True)
        self._used_ids = {call["id"] for message in body["messages"] for call in message.get("tool_calls", ())}
        self._choices: dict[int, _Choice] = {}
        self._usage = events.Usage(0, 0)
        self._reasoning_field = ""
        self._out: list[events.Event] = []

    @property
    def findings(self) -> list[Finding]:
        return self._reader.findings.list()

    def feed(self, data: bytes) -> list[events.Event]:
        """Empty data is the end."""
        if data:
            self._reader.framer.feed(data)
        else:
            self._reader.framer.end(None)
        return self._take()

    def break_off(self, error: ApiError) -> list[events.Event]:
        """The connection failed. That is no failure if the answer had finished."""
        self._explain = lambda _: error
        self._reader.framer.end(error.message)
        return self._take()

    def _take(self) -> list[events.Event]:
        batch = self._out.copy()
        self._out.clear()
        return batch

    def comment(self, line: bytes) -> None:
        """The caller's stream has pings of its own."""

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        if self.ended:
            return
        if isinstance(usage := chunk.get("usage") or chunk.get("native_usage"), dict):
            self._usage = _usage(usage)
        if chunk.get("citations"):
            report("drops the answer's citations")
        try:
            for entry in chunk["choices"]:
                self._entry(entry)
        except OutOfOrder:
            message = "The upstream changed a tool call after it had been passed on."
            self._end(events.Failed(ApiError(message, status=502, code="invalid_stream")))

    def close(self, failure: Json | None, raw: bytes | None) -> None:
        if self.ended:
            return
        if failure:
            # An open call stays open: a client that saw it end would run it.
            self._end(events.Failed(self._explain(failure["error"])))
            return
        for index, choice in sorted(self._choices.items()):
            if choice.logprobs and choice.parts.is_in("text"):
                choice.parts.add_text("text", "", choice.logprobs)
            choice.parts.close()
            reason = _reason(choice)
            self._out.append(events.ChoiceFinished(index, reason, choice.stop if reason == "stop" else None))
        self._end(self._usage)

    def _end(self, last: events.Event) -> None:
        self.ended = True
        self._out.append(last)
        if self._reasoning_field:
            self._recalled.keep_reasoning_field(self._reasoning_field)
        for choice in self._choices.values():
            for position, (call, vendor) in enumerate(choice.calls.values()):
                kept = {"call": vendor, "message": None if position else choice.opaque}
                self._recalled.keep_opaque(call.call_id, call.name, value_of(_filled(kept)))

    def _entry(self, entry: Json) -> None:
        self.began = True
        index, delta = entry["index"], entry.get("delta") or {"content": entry.get("text")}
        if index not in self._choices:
            self._choices[index] = _Choice(Parts(index, self._asked.tools, self._out))
        choice = self._choices[index]
        self._texts(choice, delta, entry.get("logprobs"))
        for call in delta.get("tool_calls") or ():
            self._call(choice, call)
        if delta.get("function_call"):
            self._call(choice, {"index": -1, "function": delta["function_call"]})
        for name in delta.keys() - {"content"}:
            if name in _OPAQUE and delta[name]:
                merge_delta(choice.opaque, {name: delta[name]})
            elif name in _WITHOUT_A_PLACE and delta[name]:
                report(f"drops the answer's {name}")
        choice.reason = entry.get("finish_reason") or choice.reason
        if self._stops:
            choice.stop = next((entry[key] for key in _MATCHED_STOP if entry.get(key) in self._stops), choice.stop)

    def _texts(self, choice: _Choice, delta: Json, logprobs: Json | None) -> None:
        if logprobs and self._wants_logprobs and not delta.get("tool_calls"):
            choice.logprobs += map(_token, logprobs.get("content") or logprobs.get("refusal") or ())
        texts: list[tuple[events.PartKind, Any]] = [
            ("reasoning", self._reasoning(delta)),
            ("text", delta.get("content")),
            ("refusal", delta.get("refusal")),
        ]
        texts = [(kind, text) for kind, text in texts if text]
        for kind, text in texts[:-1]:
            choice.parts.add_text(kind, text)
        if texts:
            choice.parts.add_text(*texts[-1], tuple(choice.logprobs))
            choice.logprobs.clear()

    def _reasoning(self, delta: Json) -> str:
        # A server that fills both fields says the same in each.
        for name in REASONING_FIELDS:
            if text := _string(delta.get(name)):
                self._reasoning_field = name
                return text
        if isinstance(details := delta.get("reasoning_details"), list):
            return "".join(
                _string(each.get("text") or each.get("summary")) for each in details if isinstance(each, dict)
            )
        return _string(delta.get("reasoning_text") or delta.get("thinking"))

    def _call(self, choice: _Choice, entry: Json) -> None:
        if entry["index"] not in choice.calls:
            call_id = _string(entry.get("id"))
            # Some servers count from call_0 in every turn, and agents match results to calls over a whole session.
            if not call_id or call_id in self._used_ids:
                call_id = f"call_{token_hex(12)}"
            choice.calls[entry["index"]] = choice.parts.open_call(call_id), {}
        call, vendor = choice.calls[entry["index"]]
        given = entry.get("function") or entry.get("custom")
        function = given if isinstance(given, dict) else {}
        arguments = _string(function.get("arguments") or function.get("input"))
        choice.parts.add_to_call(call, _string(function.get("name")), arguments)
        inner = _filled(function, but=("name", "arguments", "input"))
        merge_delta(vendor, _filled({**entry, "function": inner}, but=("index", "id", "type", "custom")))


def _string(value: Any) -> str:
    return "" if not isinstance(value, str) else value if value.isascii() else whole_characters(value)


def _filled(fields: Json, but: tuple[str, ...] = ()) -> Json:
    return {name: value for name, value in fields.items() if value and name not in but}


def _reason(choice: _Choice) -> events.FinishReason:
    if choice.reason == "length":
        return "length"
    if choice.reason == "content_filter":
        return "content_filter"
    return "tool_calls" if choice.calls else "stop"


def _token(entry: Json) -> events.TokenLogprob:
    alternatives = [(_bytes(each), each["logprob"]) for each in entry["top_logprobs"]]
    return events.TokenLogprob(_bytes(entry), entry["logprob"], alternatives, 0)


def _bytes(token: Json) -> bytes:
    given = token["bytes"]
    return bytes(given) if given and all(0 <= byte < 256 for byte in given) else _string(token["token"]).encode()


def _usage(usage: Json) -> events.Usage:
    def count(holder: Json, name: str) -> int:
        return max(integer(holder.get(name)) or 0, 0)

    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    cached = count(usage.get("prompt_tokens_details") or usage, "cached_tokens")
    reasoning = count(usage.get("completion_tokens_details") or usage, "reasoning_tokens")
    if count(usage, "total_tokens") == prompt + completion + reasoning:
        completion += reasoning  # xAI counts reasoning beside the completion, and everyone else within it.
    return events.Usage(prompt, completion, min(cached or count(usage, "prompt_cache_hit_tokens"), prompt), reasoning)
