"""Foreign bytes in, the bytes of an exact stream out."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from tokenwire import sse
from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.findings import Finding
from tokenwire.wire.frame import ApiName, Options, Output
from tokenwire.wire.recognition import Reading


class Repairer:
    """Repairs a stream piece by piece. Each call returns whole events or nothing, and a failure is an error event."""

    def __init__(
        self,
        request: Mapping[str, Any] | None = None,
        *,
        api: ApiName | None = None,
        live: bool = False,
        usage_on_finish: bool = False,
        parse_markup: bool = False,
        reasoning_field: str | None = None,
        edit_failure: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """Without `api`, the stream itself tells. `Options` and `Output` describe the other parameters."""
        self.gave_tokens = False
        """Whether the events of the last call add to the answer."""
        request = request if api else copy(request)  # It is read only once the API is known, and may change by then.
        options = Options(request, live, usage_on_finish, parse_markup, reasoning_field)
        self._output = output = Output(edit_failure)
        self._reading = Reading(api, options, lambda api, framer: api.writing(framer, options, output), output.comment)
        self._framer = self._reading.framer

    @property
    def api(self) -> ApiName:
        return self._reading.api.name

    @property
    def ended(self) -> bool:
        return self._reading.reader.ended

    @property
    def holding(self) -> bool:
        """Whether the last event has come, and waits only for `end`. A server may leave the body open after it."""
        return self._reading.reader.holding

    @property
    def backlog(self) -> int:
        """The bytes that the next call may have to work through, beyond those that it is given."""
        return self._reading.reader.backlog

    @property
    def error(self) -> Json | None:
        """The error that ended the stream, if one did. It is OpenAI's error object, whatever the API."""
        return self._output.error

    @property
    def findings(self) -> list[Finding]:
        return self._framer.findings.list()

    @property
    def usage(self) -> Json:
        """The fields that carry the counts so far, in the API's own shape."""
        return self._reading.reader.usage

    @property
    def counts(self) -> Usage | None:
        return self._reading.reader.counts

    def feed(self, data: bytes) -> bytes:
        self._framer.feed(data)
        return self._take()

    def end(self, cause: str | None = None) -> bytes:
        """Say that no more will come. `cause` says why, if the connection did not simply close."""
        self._framer.end(cause)
        return self._take()

    def fail(self, message: str, code: str) -> bytes:
        self._reading.reader.give_up(rules.STREAM_FAILED, message, code)
        return self._take()

    def ping(self) -> bytes:
        """A keep-alive that may go out now: the API's own event where there is one, and otherwise a comment."""
        return self._take() if self._reading.reader.ping() else sse.KEEP_ALIVE

    def _take(self) -> bytes:
        output = self._output
        data = b"".join(output.events)
        self.gave_tokens, output.without_tokens = len(output.events) > output.without_tokens, 0
        output.events.clear()
        return data
