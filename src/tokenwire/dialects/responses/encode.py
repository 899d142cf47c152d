"""Events as a response, streamed or whole."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from msgspec.json import encode

from tokenwire import sse
from tokenwire.core import events
from tokenwire.core.answer import Answer
from tokenwire.core.errors import CANCELLED, ApiError, ContextOverflow
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.dialects.chunks import error_body
from tokenwire.dialects.responses import output
from tokenwire.dialects.responses.items import new_id
from tokenwire.dialects.responses.toolbox import Toolbox

_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}
_BROKEN_CALL = "The model called a custom tool with an input that is cut short or wrongly quoted."
_UNDER_WAY = ("queued", "in_progress")
_ERROR_CODES = {429: "rate_limit_exceeded", 400: "invalid_prompt"}
# An event repeats the request's tools and instructions, so most pings are comments.
_PINGS_PER_EVENT = 8


@dataclass(frozen=True)
class ResponseContext:
    """What a response needs to know of its request."""

    echo: Json
    """The settings that it repeats."""
    toolbox: Toolbox
    pack_reasoning: bool
    earlier: list[Json]
    """The items that `previous_response_id` brought."""
    inputs: list[Json]


def _usage(usage: events.Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }


def _encoded(event: Json, number: int) -> bytes:
    checkpoint()
    return b"event: %b\n" % event["type"].encode() + sse.encode_event(encode({**event, "sequence_number": number}))


def _replayed(answer: Answer) -> Iterator[events.Event]:
    """The shortest run of events that folds into `answer`."""
    choice = answer.choices[0]
    for part in choice.parts:
        yield events.PartStarted(0, part.kind, part.call_id, part.name)
        yield events.PartDelta(0, part.text, part.logprobs)
        yield events.PartEnded(0, part.signed)
    yield choice.finish or events.ChoiceFinished(0, "stop")
    yield answer.usage or events.Usage(0, 0)


class ResponseEncoder:
    """Builds one response from events, and writes each step of that as a numbered event."""

    def __init__(self, context: ResponseContext, model: str) -> None:
        self.context = context
        self.response: Json = {
            "id": new_id("response"),
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "status": "queued" if context.echo["background"] else "in_progress",
            "error": None,
            "incomplete_details": None,
            "model": model,
            "output": [],
            **context.echo,
            # Zeros until the end: OpenAI's schema has no null here, and that of Open Responses needs the field.
            "usage": _usage(events.Usage(0, 0)),
        }
        self._items: list[Json] = []
        self._open: output.OutputItem | None = None
        self._cut_short: str | None = None
        self._broken = False
        self._sent = 0
        self._pending: list[Json] = []
        self._pings = 0
        # The last batch may be encoded on a thread while the event loop pings.
        self._encoding = threading.Lock()
        self._emit("response.created", response=self.response)
        self._emit(f"response.{self.response['status']}", response=self.response)

    def stream(self, batch: list[events.Event]) -> bytes:
        with self._encoding:
            if batch and self.response["status"] == "queued" and not isinstance(batch[0], events.Failed):
                self.response = {**self.response, "status": "in_progress"}
                self._emit("response.in_progress", response=self.response)
            for event in batch:
                checkpoint()
                self._add(event)
            return self._flush()

    def ping(self) -> bytes:
        """Keep the stream alive, now and then with `response.in_progress`: Codex does not count comments.

        Some SDKs throw on OpenAI's own `keepalive` event. Node's replaces its snapshot with this one's `output`.
        """
        if self._encoding.locked():
            return sse.KEEP_ALIVE
        with self._encoding:
            due, self._pings = self._pings % _PINGS_PER_EVENT == 0, self._pings + 1
            if not due or self.response["status"] != "in_progress":
                return sse.KEEP_ALIVE
            if not self._pending:
                self._emit("response.in_progress", response=self._so_far())
            return self._flush()

    def progress(self) -> Json | None:
        """The response with its output so far, unless it has ended. This may wait for a batch, so use a thread."""
        with self._encoding:
            return self._so_far() if self.response["status"] in _UNDER_WAY else None

    def _so_far(self) -> Json:
        unfinished = [{**self._open.item("incomplete"), "status": "in_progress"}] if self._open else []
        return {**self.response, "output": self._items + unfinished}

    def _flush(self) -> bytes:
        data = b"".join(map(_encoded, self._pending, count(self._sent)))
        # The last batch stays: if the response cannot be stored, that batch is held back and ends in a failure.
        if self.response["status"] in _UNDER_WAY:
            self._sent += len(self._pending)
            self._pending = []
        return data

    def whole(self, answer: Answer) -> Json:
        for event in _replayed(answer):
            checkpoint()
            self._add(event)
        if self.response["status"] == "failed":
            raise ApiError(self.response["error"]["message"], status=502)
        return self.response

    def _add(self, event: events.Event) -> None:
        if self._open and isinstance(event, events.PartStarted | events.ChoiceFinished):
            self._broken = self._open.broken
        match event:
            # A broken call stays open, as the last item, until the finish reason says what broke it.
            case events.PartStarted() | events.PartDelta() if self._broken:
                pass
            case events.ChoiceFinished() if self._broken and event.reason not in _CUT_SHORT:
                pass
            case events.Usage() if self._broken and not self._cut_short:
                self._fail(ApiError(_BROKEN_CALL, status=502))
            case events.PartDelta():
                assert self._open
                self._emit_steps(self._open, self._open.delta(event.text, event.logprobs))
            case events.PartStarted():
                self._start(self._output(event))
            # `PartEnded` closes nothing, because the item's status depends on what comes next.
            case events.PartEnded() if isinstance(self._open, output.Reasoning):
                self._open.signed = event.signed
            case events.ChoiceFinished():
                self._cut_short = _CUT_SHORT.get(event.reason)
                self._close()
                if not self._cut_short and all(item["type"] == "reasoning" for item in self._items):
                    self._start(output.Text())  # Agents take a response with no message for an unfinished turn.
                    self._close()
            case events.Usage() if self._cut_short:
                details = {"reason": self._cut_short}
                self._end("incomplete", usage=_usage(event), incomplete_details=details, **event.remarks)
            case events.Usage():
                self._end("completed", usage=_usage(event), completed_at=int(time.time()), **event.remarks)
            case events.Failed(error):
                self._fail(error)

    def _output(self, part: events.PartStarted) -> output.OutputItem:
        if part.kind == "tool_call":
            callee = self.context.toolbox.callee(part.name)
            return (output.CustomCall if callee.custom else output.FunctionCall)(part.call_id, callee)
        if part.kind == "reasoning":
            summary = self.context.echo["reasoning"]["summary"]
            return (output.Summary if summary else output.Reasoning)(self.context.pack_reasoning)
        return output.Text() if part.kind == "text" else output.Refusal()

    def _start(self, started: output.OutputItem) -> None:
        self._close()
        self._open = started
        self._emit("response.output_item.added", output_index=len(self._items), item=started.item("in_progress"))
        self._emit_steps(started, started.opening())

    def _close(self) -> None:
        if self._open:
            self._emit_steps(self._open, self._open.closing(complete=not self._cut_short))
            item = self._open.item("incomplete" if self._cut_short else "completed")
            self._emit("response.output_item.done", output_index=len(self._items), item=item)
            self._items.append(item)
            self._open = None

    def _fail(self, error: ApiError) -> None:
        if self.response["status"] == "failed":
            return
        if self.response["status"] not in _UNDER_WAY:
            self._pending.pop()
        if self._open:
            # It gets no `done` event, on which Codex would run half a call.
            self._items.append(self._open.item("incomplete"))
            self._open = None
        if error.code == CANCELLED:
            self._end("cancelled")
            return
        # The schema has the fields at the top, and the SDKs raise only if they are under `error`.
        self._emit("error", code=error.code, message=error.message, param=error.param, **error_body(error))
        # The schema does not list an overflow's code, but OpenAI sends it, and Codex compacts on it.
        code = error.code if isinstance(error, ContextOverflow) else _ERROR_CODES.get(error.status, "server_error")
        self._end("failed", error={"code": code, "message": error.message}, completed_at=None, incomplete_details=None)

    def _end(self, status: str, **fields: object) -> None:
        self.response = {**self.response, "status": status, "output": self._items, **fields}
        # A stream has no event for a cancellation.
        self._emit(f"response.{'incomplete' if status == 'cancelled' else status}", response=self.response)

    def _emit_steps(self, source: output.OutputItem, steps: list[output.Step]) -> None:
        for name, fields in steps:
            self._emit(f"response.{name}", item_id=source.id, output_index=len(self._items), **fields)

    def _emit(self, kind: str, /, **fields: object) -> None:
        self._pending.append({"type": kind, **fields})
