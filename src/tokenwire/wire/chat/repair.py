"""Foreign bytes in, the bytes of an exact stream out."""

from collections.abc import Callable, Mapping
from typing import Any

from tokenwire import sse
from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.chat.reading import adds_tokens
from tokenwire.wire.chat.runs import TextConsumer, TextPosition
from tokenwire.wire.findings import Finding
from tokenwire.wire.values import dumps


class _Writer:
    def __init__(self, edit_failure: Callable[[bytes], bytes]) -> None:
        self._edit_failure = edit_failure
        self.events: list[bytes] = []
        self.error: Json | None = None
        self.without_tokens = 0

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        self.events.append(sse.encode_event(raw or dumps(chunk)))
        self.without_tokens += not any(map(adds_tokens, chunk.get("choices") or ()))

    def run(self, place: TextPosition) -> TextConsumer:
        append = self.events.append
        return lambda _, data: append(sse.encode_event(data))

    def comment(self, line: bytes) -> None:
        self.events.append(line + b"\n" if line.isascii() else sse.KEEP_ALIVE)
        self.without_tokens += 1

    def close(self, failure: Json | None, raw: bytes | None) -> None:
        if failure:
            self.error = failure["error"]
        self.events.append(sse.encode_event(self._edit_failure(raw or dumps(failure))) if failure else sse.DONE)
        self.without_tokens += 1


class Repairer:
    """Repairs a stream piece by piece. Each call returns whole events or nothing, and a failure is an error event."""

    def __init__(
        self,
        request: Mapping[str, Any] | None = None,
        *,
        live: bool = False,
        usage_on_finish: bool = False,
        edit_failure: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """`live` is for real traffic. Made-up ids are then random, where a capture's follow from its bytes.

        `edit_failure` may change the JSON of an error event before it is written.
        """
        self.gave_tokens = False
        """Whether the events of the last call add to the answer."""
        self._writer = _Writer(edit_failure)
        asked = Asked.read(request)
        self._reader = Reader(self._writer, asked, live=live, usage_on_finish=usage_on_finish, runs=self._writer)

    @property
    def ended(self) -> bool:
        return self._reader.ended

    @property
    def backlog(self) -> int:
        """The bytes that the next call may have to work through, beyond those that it is given."""
        return self._reader.backlog

    @property
    def error(self) -> Json | None:
        """The error object that ended the stream, if one did."""
        return self._writer.error

    @property
    def findings(self) -> list[Finding]:
        return self._reader.findings.list()

    @property
    def usage(self) -> Json:
        """The fields that carry the counts so far."""
        return self._reader.repairer.usage.fields()

    def feed(self, data: bytes) -> bytes:
        self._reader.framer.feed(data)
        return self._take()

    def end(self, cause: str | None = None) -> bytes:
        """Say that no more will come. `cause` says why, if the connection did not simply close."""
        self._reader.framer.end(cause)
        return self._take()

    def fail(self, message: str, code: str) -> bytes:
        self._reader.give_up(rules.STREAM_FAILED, message, code)
        return self._take()

    def _take(self) -> bytes:
        writer = self._writer
        data = b"".join(writer.events)
        self.gave_tokens, writer.without_tokens = len(writer.events) > writer.without_tokens, 0
        writer.events.clear()
        return data
