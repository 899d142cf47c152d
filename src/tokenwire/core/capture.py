"""The bytes of one exchange, collected in bounded memory while it runs. Nothing here waits, and nothing fails."""

import threading
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal, Protocol

from tokenwire.core.response import Headers

MAX_BODY_BYTES = 64 * 2**20
MAX_TIMED_READS = 200_000
MAX_HELD_BYTES = 256 * 2**20
# Larger captures may fill only half of that, so that a few endless streams cannot shut out all others.
ORDINARY_BYTES = 4 * 2**20
_STEP_BYTES = 16 * 1024
_BYTES_PER_READ = 12

Outcome = Literal["ok", "error", "disconnected"]
Ending = Literal["complete", "cut", "abandoned"]


class Found(Protocol):
    """A finding, as far as this layer knows one."""

    @property
    def severity(self) -> str: ...

    @property
    def repaired(self) -> bool: ...


class CaptureMemory:
    """What one server's captures hold until they are on disk. The thread that writes them gives it back."""

    def __init__(self) -> None:
        self.held = 0
        self.lock = threading.Lock()


class MemoryShare:
    """One capture's part of that."""

    def __init__(self, memory: CaptureMemory) -> None:
        self.size = 0
        self._memory = memory
        self._released = False

    def take(self, extra: int) -> bool:
        memory = self._memory
        limit = MAX_HELD_BYTES if self.size + extra <= ORDINARY_BYTES else MAX_HELD_BYTES // 2
        with memory.lock:
            if fits := not self._released and memory.held + extra <= limit:
                memory.held += extra
                self.size += extra
        return fits

    def release(self) -> None:
        with self._memory.lock:
            self._memory.held -= self.size
            self._released = True


class Tape:
    """A body, with the time and the size of each piece. Past a limit it keeps only the start."""

    def __init__(self, memory: MemoryShare) -> None:
        self.data = bytearray()
        self.times = array("d")
        self.sizes = array("I")
        self.truncated = False
        self._memory = memory
        self._room = 0

    def add(self, piece: bytes) -> None:
        self._room -= len(piece) + _BYTES_PER_READ
        if self._room < 0 and not self._make_room(len(piece)):
            return
        self.data += piece
        if len(self.sizes) < MAX_TIMED_READS:
            self.times.append(monotonic())
            self.sizes.append(len(piece))
        else:
            self.sizes[-1] += len(piece)

    def _make_room(self, size: int) -> bool:
        if self.truncated or len(self.data) + size > MAX_BODY_BYTES or not self._memory.take(_STEP_BYTES - self._room):
            self.truncated = True
            return False
        self._room = _STEP_BYTES
        return True


@dataclass
class CapturedRequest:
    method: str
    path: str
    query: str
    headers: Headers
    body: Tape


@dataclass
class CapturedResponse:
    status: int
    headers: Headers
    body: Tape
    ending: Ending
    """What to say of it unless more comes."""
    at: float = field(default_factory=monotonic)


@dataclass
class CapturedAttempt:
    """One request to an upstream."""

    model: str
    origin: str
    request: CapturedRequest
    memory: MemoryShare
    at: float = field(default_factory=monotonic)
    response: CapturedResponse | None = None
    error: str | None = None
    findings: Sequence[Found] = ()
    is_open: bool = True

    def begin_response(self, status: int, headers: Headers) -> CapturedResponse:
        self.response = CapturedResponse(status, headers, Tape(self.memory), "abandoned")
        return self.response


class Capture:
    """One exchange. `on_end` is called once its connection has ended, and all work that outlived it."""

    def __init__(self, request: CapturedRequest, memory: MemoryShare, on_end: Callable[["Capture"], None]) -> None:
        self.request = request
        self.memory = memory
        self.id = ""
        self.outcome: Outcome = "disconnected"
        self.response: CapturedResponse | None = None
        self.attempts: list[CapturedAttempt] = []
        self.prompt: Tape | None = None
        self._on_end = on_end

    def begin_attempt(self, model: str, origin: str, request: CapturedRequest) -> CapturedAttempt:
        self.attempts.append(attempt := CapturedAttempt(model, origin, request, self.memory))
        return attempt

    def tape_of(self, request_body: bytes) -> Tape:
        """The body of an attempt. One that was captured already takes no more memory."""
        for earlier in self.request, *(attempt.request for attempt in self.attempts):
            if earlier.body.data == request_body:
                return earlier.body
        (tape := Tape(self.memory)).add(request_body)
        return tape

    def keep_prompt(self, text: str) -> None:
        """Keep what a local model reads."""
        (tape := Tape(self.memory)).add(text.encode(errors="replace"))
        self.prompt = tape

    def note_findings(self, findings: Sequence[Found]) -> None:
        """Keep the findings of the answer that is being read."""
        if attempt := next((each for each in reversed(self.attempts) if each.is_open), None):
            attempt.findings = findings

    def end(self, request_id: str, outcome: Outcome) -> None:
        """The request has ended, with this id and outcome in its log line."""
        self.id, self.outcome = request_id, outcome
        self._on_end(self)
        del self._on_end  # It may hold this capture, and a cycle would keep the bodies until the next collection.
