"""The bytes of a chat stream, repaired, as events. No I/O."""

from dataclasses import dataclass, field, replace

from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.upstream.translation.parts import PartQueue, QueuedPart
from tokenwire.upstream.translation.reading import Exchange, UpstreamEvents, report_lost
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.chat.reading import CallDelta, read_calls, read_deltas, read_texts, read_usage, reasoning_field
from tokenwire.wire.merge import merge_delta, value_of

# Fields of a message that its upstream wants back beside the calls: OpenRouter's, Gemini's, Copilot's, LiteLLM's.
_MESSAGE_EXTRAS = ("reasoning_details", "extra_content", "reasoning_opaque", "thinking_blocks")
_DROPPED = ("annotations", "audio", "images", "executed_tools", "native_content")
_MATCHED_STOP = ("stop_reason", "matched_stop", "stopping_word")


@dataclass
class _OpenChoice:
    parts: PartQueue
    calls: dict[int, tuple[QueuedPart, Json]] = field(default_factory=dict)
    """Each with its vendor fields."""
    extra: Json = field(default_factory=dict)
    logprobs: list[events.TokenLogprob] = field(default_factory=list)
    """Of tokens whose text has not come yet."""
    reason: str = "stop"
    stop: str | None = None

    def finish_reason(self) -> events.FinishReason:
        if self.reason == "length":
            return "length"
        if self.reason == "content_filter":
            return "content_filter"
        return "tool_calls" if self.calls else "stop"

    def call_extras(self) -> list[events.CallExtra]:
        return [
            events.CallExtra(call.call_id, call.name, value_of(extra), {} if position else value_of(self.extra))
            for position, (call, extra) in enumerate(self.calls.values())
        ]


class ChatEvents(UpstreamEvents):
    """`chunk` and `close` are for the reader to call."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._stops = exchange.request.stop
        self._wants_logprobs = exchange.request.top_logprobs is not None
        # Some servers that refuse `stream_options` report usage anyway.
        self._asked = replace(Asked.read(exchange.body, parse_markup=exchange.parse_markup), usage=True)
        self._reader = Reader(self, self._asked, live=True)
        self._choices: dict[int, _OpenChoice] = {}
        self._usage = events.Usage(0, 0)

    @property
    def backlog(self) -> int:
        has_calls = self._extra_bytes and any(choice.calls for choice in self._choices.values())
        return self._reader.backlog + (self._extra_bytes if has_calls else 0)

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        checkpoint()
        if self.ended:
            return
        self._usage = read_usage(chunk) or self._usage
        if chunk.get("citations"):
            report_lost("citations")
        try:
            for entry, delta in read_deltas(chunk):
                self._add_delta(entry, delta)
        except ApiError as error:
            self._fail(error)

    def close(self, failure: Json | None, raw: bytes | None) -> None:
        if self.ended:
            return
        if failure:
            self._fail(self._read_error(failure["error"]))
            return
        for index, choice in sorted(self._choices.items()):
            if choice.logprobs and choice.parts.ends_in("text"):
                choice.parts.add_text("text", "", choice.logprobs)
            choice.parts.close()
            reason = choice.finish_reason()
            stop = choice.stop if reason == "stop" else None
            self._out.append(events.ChoiceFinished(index, reason, stop, choice.call_extras()))
        self._out.append(self._usage)
        self.ended = True

    def _call_extras(self) -> list[events.CallExtra]:
        return [extra for choice in self._choices.values() for extra in choice.call_extras()]

    def _add_delta(self, entry: Json, delta: Json) -> None:
        self.began = True
        if (index := entry["index"]) not in self._choices:
            self._choices[index] = _OpenChoice(PartQueue(index, self._asked.tools, self._out))
        choice = self._choices[index]
        if self._wants_logprobs and (logprobs := entry.get("logprobs")) and not delta.get("tool_calls"):
            choice.logprobs += map(self._logprob, logprobs.get("content") or logprobs.get("refusal") or ())
        self._add_texts(choice, delta)
        for call in read_calls(delta):
            self._add_call(choice, call)
        for name in delta.keys() - {"content"}:
            if name in _MESSAGE_EXTRAS and delta[name]:
                self._merge_extra(choice.extra, {name: delta[name]})
            elif name in _DROPPED and delta[name]:
                report_lost(name)
        choice.reason = entry.get("finish_reason") or choice.reason
        if self._stops:
            choice.stop = next((entry[key] for key in _MATCHED_STOP if entry.get(key) in self._stops), choice.stop)

    def _add_texts(self, choice: _OpenChoice, delta: Json) -> None:
        self.reasoning_field = reasoning_field(delta) or self.reasoning_field
        texts = read_texts(delta)
        for position, (kind, text) in enumerate(texts, 1):
            self._spend_on(text, opens_part=not choice.parts.ends_in(kind))
            choice.parts.add_text(kind, text, choice.logprobs if position == len(texts) else ())
        if texts:
            choice.logprobs.clear()

    def _add_call(self, choice: _OpenChoice, delta: CallDelta) -> None:
        self._spend_on(delta.id + delta.name + delta.arguments, opens_part=delta.call not in choice.calls)
        self._spend_on_values(delta.arguments)
        if delta.call not in choice.calls:
            choice.calls[delta.call] = choice.parts.open_call(self._unused_id(delta.id)), {}
        call, extra = choice.calls[delta.call]
        choice.parts.add_to_call(call, delta.name, delta.arguments)
        if delta.extras:
            self._merge_extra(extra, delta.extras)

    def _merge_extra(self, extra: Json, fields: Json) -> None:
        self._spend_on_extra(fields)
        merge_delta(extra, fields)
