"""The bytes of a chat stream, repaired, as events. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from secrets import token_hex

from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json, count_values
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Request
from tokenwire.upstream.translation import limits
from tokenwire.upstream.translation.parts import PartQueue, QueuedPart
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.chat.reading import CallDelta, read_calls, read_deltas, read_texts, read_usage, reasoning_field
from tokenwire.wire.findings import Finding
from tokenwire.wire.merge import merge_delta, value_of
from tokenwire.wire.values import dumps, whole_characters

# Fields of a message that its upstream wants back beside the calls: OpenRouter's, Gemini's, Copilot's, LiteLLM's.
_MESSAGE_EXTRAS = ("reasoning_details", "extra_content", "reasoning_opaque", "thinking_blocks")
_DROPPED = ("annotations", "audio", "images", "executed_tools", "native_content")
_MATCHED_STOP = ("stop_reason", "matched_stop", "stopping_word")
_USUAL_TOKEN_BYTES = 16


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


class ChatEvents:
    """Turns one streamed chat completion into events. `chunk`, `comment` and `close` are for the reader to call."""

    def __init__(self, request: Request, body: Json, read_error: Callable[[Json], ApiError]) -> None:
        """`body` is what the upstream was asked. `read_error` is given an error object that ends the stream."""
        self.began = False
        """The upstream has sent a chunk of an answer."""
        self.ended = False
        self.reasoning_field: str | None = None
        """The name that the upstream wrote its reasoning under."""
        self._extra_bytes = 0
        self._stops = request.stop
        self._wants_logprobs = request.top_logprobs is not None
        self._read_error = read_error
        # Some servers that refuse `stream_options` report usage anyway.
        self._asked = replace(Asked.read(body), usage=True)
        self._reader = Reader(self, self._asked, live=True)
        self._used_ids = {call["id"] for message in body["messages"] for call in message.get("tool_calls", ())}
        self._choices: dict[int, _OpenChoice] = {}
        self._usage = events.Usage(0, 0)
        self._budget = limits.AnswerBudget()
        self._out: list[events.Event] = []

    @property
    def findings(self) -> list[Finding]:
        return self._reader.findings.list()

    @property
    def backlog(self) -> int:
        """The bytes that the next feed may go through beside its own: the reader's, and calls' vendor fields."""
        has_calls = self._extra_bytes and any(choice.calls for choice in self._choices.values())
        return self._reader.backlog + (self._extra_bytes if has_calls else 0)

    def feed(self, data: bytes) -> list[events.Event]:
        """Take the next bytes, and give the events that they complete. Empty data is the end."""
        if data:
            self._reader.framer.feed(data)
        else:
            self._reader.framer.end(None)
        return self._take()

    def break_off(self, error: ApiError) -> list[events.Event]:
        """End the stream because its connection failed. That is no failure if the answer had finished."""
        self._read_error = lambda _: error
        self._reader.framer.end(error.message)
        return self._take()

    def _take(self) -> list[events.Event]:
        batch = self._out.copy()
        self._out.clear()
        return batch

    def comment(self, line: bytes) -> None:
        """Drop a comment. The caller's stream has pings of its own."""

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        checkpoint()
        if self.ended:
            return
        self._usage = read_usage(chunk) or self._usage
        if chunk.get("citations"):
            warn_once("Translation drops the answer's %s.", "citations")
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

    def _fail(self, error: ApiError) -> None:
        """End in an error. An open call stays open: a client that saw it end would run it."""
        extras = [extra for choice in self._choices.values() for extra in choice.call_extras()]
        self._out.append(events.Failed(error, extras))
        self.ended = True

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
                warn_once("Translation drops the answer's %s.", name)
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
        self._budget.spend(limits.ARGUMENT_VALUES, count_values(delta.arguments, limits.ARGUMENT_VALUES.most // 10))
        if delta.call not in choice.calls:
            # Some servers count from call_0 in every turn, and agents match results to calls over a whole session.
            call_id = delta.id if delta.id and delta.id not in self._used_ids else f"call_{token_hex(12)}"
            choice.calls[delta.call] = choice.parts.open_call(call_id), {}
        call, extra = choice.calls[delta.call]
        choice.parts.add_to_call(call, delta.name, delta.arguments)
        if delta.extras:
            self._merge_extra(extra, delta.extras)

    def _spend_on(self, text: str, *, opens_part: bool) -> None:
        self._budget.spend(limits.TEXT_BYTES, len(dumps(text)) - len('""'))
        self._budget.spend(limits.PARTS if opens_part else limits.DELTAS)

    def _merge_extra(self, extra: Json, fields: Json) -> None:
        data = dumps(fields)
        self._extra_bytes += len(data)
        self._budget.spend(limits.VENDOR_BYTES, len(data))
        # An object costs several times what a string does.
        self._budget.spend(limits.VENDOR_VALUES, data.count(b",") + data.count(b"[") + 2 * data.count(b"{"))
        merge_delta(extra, fields)

    def _logprob(self, entry: Json) -> events.TokenLogprob:
        checkpoint()
        alternatives = [(self._token(each), each["logprob"]) for each in entry["top_logprobs"]]
        return events.TokenLogprob(self._token(entry), entry["logprob"], alternatives, 0)

    def _token(self, entry: Json) -> bytes:
        given = entry["bytes"]
        valid = given and min(given) >= 0 and max(given) < 256
        token = bytes(given) if valid else whole_characters(entry["token"]).encode()
        self._budget.spend(limits.LOGPROBS, 1 + len(token) // _USUAL_TOKEN_BYTES)
        return token
