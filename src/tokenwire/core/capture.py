"""The bytes of one exchange, collected in bounded memory while it runs. Nothing here waits, and nothing fails."""

import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal

from tokenwire.core.response import Headers

MAX_BODY_BYTES = 64 * 2**20
MAX_TIMED_READS = 200_000
MAX_HELD_BYTES = 256 * 2**20
# Larger captures may fill only half of that, so that a few endless streams cannot shut out all others.
ORDINARY_BYTES = 4 * 2**20
_STEP_BYTES = 16 * 1024
_BYTES_PER_READ = 12


class CaptureMemory:
    """What one server's captures hold, until they are on disk. The thread that writes them gives it back."""

    def __init__(self) -> None:
        self.held = 0
        self._lock = threading.Lock()

    def take(self, size: int, *, ordinary: bool) -> bool:
        with self._lock:
            fits = self.held + size <= (MAX_HELD_BYTES if ordinary else MAX_HELD_BYTES // 2)
            self.held += size if fits else 0
        return fits

    def give_back(self, size: int) -> None:
        with self._lock:
            self.held -= size


class Tape:
    """A body, with the time and the size of each piece. Past a limit it keeps only the start."""

    def __init__(self, reserve: Callable[[int], bool]) -> None:
        self.data = bytearray()
        self.times = array("d")
        self.sizes = array("I")
        self.truncated = False
        self._reserve = reserve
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
        if self.truncated or len(self.data) + size > MAX_BODY_BYTES or not self._reserve(_STEP_BYTES - self._room):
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
    at: float = field(default_factory=monotonic)
    ending: Literal["complete", "cut", "abandoned"] = "abandoned"


@dataclass
class CapturedAttempt:
    """One request to an upstream."""

    model: str
    origin: str
    request: CapturedRequest
    at: float = field(default_factory=monotonic)
    response: CapturedResponse | None = None
    error: str | None = None
    findings: Sequence[object] = ()
    is_open: bool = True


class Capture:
    """One exchange. `on_end` is called once its connection has ended, and all work that outlived it."""

    def __init__(self, memory: CaptureMemory, on_end: Callable[[], None]) -> None:
        self.id = ""
        self.outcome = ""
        self.response: CapturedResponse | None = None
        self.attempts: list[CapturedAttempt] = []
        self.prompt: str | None = None
        self.secrets: set[bytes] = set()
        """Those of the upstreams that were asked."""
        self.size = 0
        self._memory = memory
        self._on_end: Callable[[], None] | None = on_end
        self._holders = 1

    @property
    def is_open(self) -> bool:
        return self._on_end is not None

    def tape(self) -> Tape:
        return Tape(self._reserve)

    def _reserve(self, size: int) -> bool:
        taken = self.is_open and self._memory.take(size, ordinary=self.size + size <= ORDINARY_BYTES)
        self.size += size if taken else 0
        return taken

    def note_findings(self, findings: Iterable[object]) -> None:
        """Keep the findings of the answer that is being read."""
        if attempt := next((each for each in reversed(self.attempts) if each.is_open), None):
            attempt.findings = list(findings)

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Put off the end, for work that may outlive its connection. Enter it before the connection ends."""
        self._holders += 1
        try:
            yield
        finally:
            self._let_go()

    def end(self, request_id: str, outcome: str) -> None:
        """The connection has ended, with this id and outcome in its log line."""
        self.id, self.outcome = request_id, outcome
        self._let_go()

    def _let_go(self) -> None:
        self._holders -= 1
        if not self._holders and (on_end := self._on_end):
            self._on_end = None
            on_end()
