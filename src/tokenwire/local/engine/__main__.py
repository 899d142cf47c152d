"""A worker: messages on standard input, each step's outputs on standard output."""

import os
import signal
import sys
from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any

from msgspec import msgpack

from tokenwire.core.errors import OutOfMemory, SetupError
from tokenwire.local.engine.embedding import EmbeddingEngine
from tokenwire.local.engine.load import load
from tokenwire.local.engine.loop import Engine
from tokenwire.local.engine.messages import (
    HEADER_BYTES,
    Cancel,
    Embed,
    LimitCache,
    LoadFailed,
    Measure,
    Notice,
    Prepare,
    Running,
    Settings,
    Stop,
    Submit,
    frame,
)

# After so long without work, conversations go to the disk cache, so that even a kill does not lose them.
_IDLE_SECONDS = 2.0


def _read_messages(inbox: SimpleQueue[Any]) -> None:
    decoder = msgpack.Decoder(Settings | Prepare | Submit | Measure | Embed | Cancel | LimitCache | Stop)
    try:
        while header := sys.stdin.buffer.read(HEADER_BYTES):
            inbox.put(decoder.decode(sys.stdin.buffer.read(int.from_bytes(header))))
    finally:
        os._exit(0)  # The server has gone, and the main thread may be deep in native code.


def main() -> None:
    # A service manager signals every process. The server ends its streams first, and then this worker.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Native code prints now and then, and that must not land among the messages.
    channel, sending = os.fdopen(os.dup(1), "wb"), Lock()
    os.dup2(2, 1)

    def send(message: object) -> None:
        with sending:
            channel.write(frame(message))
            channel.flush()

    inbox: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_read_messages, args=[inbox]).start()
    try:
        engine, loaded = load(inbox.get(), lambda message: send(Notice(message)))
    except SetupError as error:
        send(LoadFailed(str(error), error.shortfall if isinstance(error, OutOfMemory) else 0))
        return
    send(loaded)
    _serve(engine, inbox, send)


def _serve(engine: Engine | EmbeddingEngine, inbox: SimpleQueue[Any], send: Callable[[object], None]) -> None:
    announced: set[int] = set()

    def announce(groups: set[int]) -> None:
        nonlocal announced
        if groups != announced:
            send(Running(announced := groups))

    def handle(message: Any) -> None:
        if isinstance(message, Stop):
            if isinstance(engine, Engine):
                engine.persist(closing=True)
            os._exit(0)
        engine.handle(message, inbox.put)

    def take_turn() -> None:
        while not inbox.empty():
            handle(inbox.get())
        if engine.busy and (outputs := engine.step()):
            send(outputs)

    engine.announce = announce
    while True:
        if not engine.busy:
            handle(_wait_for_message(engine, inbox))
        take_turn()
        if engine.busy and isinstance(engine, Engine):
            engine.between_steps(take_turn)


def _wait_for_message(engine: Engine | EmbeddingEngine, inbox: SimpleQueue[Any]) -> Any:
    while isinstance(engine, Engine):
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            if not engine.persist(closing=False):
                break
    return inbox.get()


try:
    main()
except Exception as crash:
    print(f"{type(crash).__name__}: {crash}", file=sys.stderr, flush=True)
    os._exit(1)  # A plain exit would wait for the reader thread.
