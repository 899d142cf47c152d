"""The order in which repaired chunks leave: those that wait for a tool call, then finishes, then usage."""

from dataclasses import dataclass
from typing import Protocol

from tokenwire.core.json import Json
from tokenwire.wire.findings import Findings

# Keep-alives carry nothing, so past these limits they are dropped and not held.
_MOST_WAITING_COMMENTS = 256
_LONGEST_WAITING_COMMENT = 4096


class Sink(Protocol):
    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        """Take a repaired chunk. `raw` is the chunk's original bytes, if nothing has touched it."""

    def comment(self, line: bytes) -> None: ...

    def close(self, failure: Json | None, raw: bytes | None) -> None:
        """End the stream, which is complete unless there is a `failure` event."""


@dataclass(slots=True, eq=False)
class PendingChunk:
    """A chunk on its way out. Its bytes stand for it only while nothing has been edited since it came."""

    chunk: Json
    raw: bytes | None = None
    edits: int = -1
    event: int | None = None
    """The event that it came from, for what a sink finds in it."""


class Outbox:
    def __init__(self, sink: Sink, findings: Findings) -> None:
        self.queue: list[PendingChunk | bytes] = []
        self.finishes: list[PendingChunk | bytes] = []
        self.usage: PendingChunk | None = None
        self.moderation: PendingChunk | None = None
        self.sent = 0
        self.last: tuple[Json, bytes | None] = ({}, None)
        """The chunk that left last, and its bytes if they were untouched."""
        self._sink = sink
        self._findings = findings

    def comment(self, line: bytes) -> None:
        waiting = self.finishes or self.queue
        if not waiting:
            self._sink.comment(line)
        elif len(waiting) < _MOST_WAITING_COMMENTS and len(line) <= _LONGEST_WAITING_COMMENT:
            waiting.append(line)

    def insert_after(self, header: Json, held: PendingChunk) -> None:
        """Queue a chunk behind the one that opens a call, or last if that has gone."""
        for position, item in enumerate(self.queue, 1):
            if (
                header
                and isinstance(item, PendingChunk)
                and any(
                    call is header for choice in item.chunk["choices"] for call in choice["delta"].get("tool_calls", ())
                )
            ):
                self.queue.insert(position, held)
                return
        self.queue.append(held)

    def release_finishes(self) -> None:
        self.queue += self.finishes
        self.finishes = []

    def flush(self) -> None:
        findings, sink = self._findings, self._sink
        edits, position = findings.edits, findings.position
        for item in self.queue:
            if isinstance(item, PendingChunk):
                self.sent, self.last = self.sent + 1, (item.chunk, item.raw if item.edits == edits else None)
                findings.position = item.event or position
                sink.chunk(*self.last)
            else:
                sink.comment(item)
        findings.position = position
        self.queue.clear()
