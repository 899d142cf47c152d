"""The server's handle on a worker process."""

import asyncio
import os
import signal
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Self

from msgspec import msgpack

from tokenwire.core.errors import OutOfMemory, SetupError
from tokenwire.core.log import log, warn_once
from tokenwire.local.engine.messages import (
    HEADER_BYTES,
    Cancel,
    Embed,
    LimitCache,
    Loaded,
    LoadFailed,
    Measure,
    Notice,
    Output,
    Prepare,
    Running,
    Settings,
    Stop,
    Submit,
    frame,
)

_decoder = msgpack.Decoder(list[Output] | Running | Notice | Loaded | LoadFailed)
# How long a worker that is told to stop may go on writing its disk cache.
_PERSIST_SECONDS = 20


def environment() -> dict[str, str]:
    return {
        # Every step reads all the weights, so on huge pages it spends far less on address translation.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        **os.environ,
        # numpy's own thread pool would only compete with llama.cpp's.
        "OPENBLAS_NUM_THREADS": "1",
    }


class Worker(asyncio.SubprocessProtocol):
    """Hands each output to whoever listens for its id."""

    def __init__(self, path: str) -> None:
        self.alive = True
        self.running: set[int] = set()
        """The requests that it works for at this moment, each by its first id."""
        self._path = path
        self._ids = count()
        self._listeners: dict[int, Callable[[Output], None]] = {}
        self._on_exit: Callable[[], None] = lambda: None
        self._received = bytearray()
        self._printed: deque[str] = deque(maxlen=50)
        loop = asyncio.get_running_loop()
        self._loading: asyncio.Future[Loaded] = loop.create_future()
        self._gone: asyncio.Future[None] = loop.create_future()

    @classmethod
    async def start(cls, settings: Settings) -> Self:
        transport, worker = await asyncio.get_running_loop().subprocess_exec(
            lambda: cls(settings.path),
            *(sys.executable, "-P", "-m", "tokenwire.local.engine"),
            env=environment(),
            start_new_session=True,  # Ctrl-C is for the server to handle.
        )
        worker._transport = transport
        try:
            worker._send(settings)
            await worker._loading
        except BaseException:
            await worker.stop()
            raise
        return worker

    _transport: asyncio.SubprocessTransport

    @property
    def loaded(self) -> Loaded:
        return self._loading.result()

    def on_exit(self, callback: Callable[[], None]) -> None:
        """Call `callback` when the process has ended, and all that it sent has been handed out."""
        self._on_exit = callback
        if not self.alive:
            asyncio.get_running_loop().call_soon(callback)

    def listen(self, listener: Callable[[Output], None]) -> int:
        """A fresh sequence id, whose outputs go to `listener`."""
        sequence_id = next(self._ids)
        self._listeners[sequence_id] = listener
        return sequence_id

    def submit(self, message: Submit | Prepare | Measure | Embed | LimitCache) -> None:
        self._send(message)

    def cancel(self, ids: list[int]) -> None:
        if running := [sequence_id for sequence_id in ids if self._listeners.pop(sequence_id, None)]:
            self._send(Cancel(running))

    async def stop(self, *, persist: bool = False) -> None:
        """End the process. With `persist`, it first has some time to write its disk cache."""
        if persist:
            self._send(Stop())
        self.alive = False
        try:
            await asyncio.wait([self._gone], timeout=_PERSIST_SECONDS if persist else 0)
        finally:
            with suppress(ProcessLookupError):
                self._transport.kill()
        await asyncio.shield(self._gone)

    def _send(self, message: object) -> None:
        stdin: asyncio.WriteTransport | None = self._transport.get_pipe_transport(0)  # type: ignore[assignment]
        if self.alive and stdin and not stdin.is_closing():
            stdin.write(frame(message))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._printed += filter(str.strip, data.decode(errors="replace").splitlines())
            return
        received = self._received
        received += data
        while len(received) >= (end := HEADER_BYTES + int.from_bytes(received[:HEADER_BYTES])):
            self._dispatch(received[HEADER_BYTES:end])
            del received[:end]

    def _dispatch(self, payload: bytearray) -> None:
        if self._loading.cancelled():
            return
        match _decoder.decode(payload):
            case list(outputs):
                for output in outputs:
                    find = self._listeners.pop if output.finished else self._listeners.get
                    if listener := find(output.id, None):
                        listener(output)
            case Running(groups):
                self.running = groups
            case Notice(message):
                warn_once(message)
            case LoadFailed(message, shortfall):
                self._loading.set_exception(OutOfMemory(message, shortfall) if shortfall else SetupError(message))
            case loaded:
                self._loading.set_result(loaded)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._loading.done():
            self._loading.set_exception(SetupError(f"Cannot load {self._path}: {self._cause_of_death()}"))
        elif self.alive:
            log.error("The process of %s ended: %s", self._path, self._cause_of_death())
        self.alive = False
        self._listeners.clear()
        self._transport.close()
        self._gone.set_result(None)
        self._on_exit()

    def _cause_of_death(self) -> str:
        code = self._transport.get_returncode() or 0
        if code == -9:
            return "the process was killed, which most often means too little memory"
        # A failed native assertion prints itself first, and then a backtrace.
        assertions = [line for line in self._printed if "GGML_" in line or "what():" in line]
        printed = (assertions or list(self._printed))[-1:]
        ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return " ".join([*printed, f"({ending})"])
