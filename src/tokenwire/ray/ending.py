"""Ending an event stream in its API's error event, in the place of a replica that was lost. No I/O."""

import json
from contextlib import suppress

from starlette.types import Message

from tokenwire import sse
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.dialects import chunks
from tokenwire.dialects.messages import errors as messages
from tokenwire.server.http.exchange import EVENT_STREAM_HEADERS
from tokenwire.wire.values import dumps

_SNAPSHOTS = ("response.created", "response.queued", "response.in_progress")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


class Ending:
    """Is shown each message of one answer, and keeps the few events that its failure must refer to, unparsed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._decoder: sse.SSEDecoder | None = None
        self._last = sse.ServerSentEvent("{}")
        self._snapshot = ""
        self._items: list[str] = []

    def add(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            # A stream that a replica only copies has its upstream's numbers, and may stop inside an event.
            if EVENT_STREAM_HEADERS.items() <= dict(message["headers"]).items():
                self._decoder = sse.SSEDecoder()
        elif not message.get("more_body"):
            self._decoder = None
        elif self._decoder:
            try:
                self._keep(self._decoder.feed(message["body"]))
            except sse.EventTooLarge:
                self._decoder = None

    def _keep(self, events: list[sse.ServerSentEvent]) -> None:
        for event in events:
            self._last = event
            if event.event in _SNAPSHOTS:
                self._snapshot = event.data
            elif event.event == "response.output_item.done":
                self._items.append(event.data)

    def rest(self, error: ApiError) -> bytes | None:
        """The end of the body: nothing, if the last event is out. None where the connection can only be cut."""
        if not self._decoder or self._decoder.feed(b"\n\n"):
            return None
        if self._last.event in _LAST_EVENTS or self._last.data == "[DONE]":
            return b""
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            last = json.loads(self._last.data)
            if self._path.startswith("/v1/responses"):
                return self._failed_response(error, last.get("sequence_number", -1) + 1)
            if "error" in last:
                return b""
            if self._path.startswith("/v1/messages"):
                return _named(messages.error_body(error))
            return sse.encode_event(dumps(chunks.error_body(error)))
        return None

    def _failed_response(self, error: ApiError, number: int) -> bytes:
        fields = {"code": error.code, "message": error.message, "param": None, **chunks.error_body(error)}
        events: list[Json] = [] if self._last.event == "error" else [{"type": "error", **fields}]
        # A resumed stream may have begun behind the events that describe its response.
        if self._snapshot:
            response = json.loads(self._snapshot)["response"] | {
                "status": "failed",
                "error": {"code": "server_error", "message": error.message},
                "output": [json.loads(item)["item"] for item in self._items],
            }
            events.append({"type": "response.failed", "response": response})
        return b"".join(_named(event | {"sequence_number": at}) for at, event in enumerate(events, number))


def _named(event: Json) -> bytes:
    return b"event: %b\n" % event["type"].encode() + sse.encode_event(dumps(event))
