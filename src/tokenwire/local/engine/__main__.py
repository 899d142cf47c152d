"""A worker: messages on standard input, each step's outputs on standard output."""

import os
import signal
import sys
from queue import SimpleQueue
from threading import Thread
from typing import Any

from msgspec import msgpack

from tokenwire.core.errors import OutOfMemory, SetupError
from tokenwire.local.engine.load import load
from tokenwire.local.engine.messages import HEADER_BYTES, Cancel, Embed, LoadFailed, Prepare, Settings, Submit, frame


def _read_messages(inbox: SimpleQueue[Any]) -> None:
    decoder = msgpack.Decoder(Settings | Prepare | Submit | Embed | Cancel)
    try:
        while header := sys.stdin.buffer.read(HEADER_BYTES):
            inbox.put(decoder.decode(sys.stdin.buffer.read(int.from_bytes(header))))
    finally:
        os._exit(0)  # The server has gone, and the main thread may be deep in native code.


def main() -> None:
    # A service manager signals every process. The server ends its streams first, and then this worker.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Native code prints now and then, and that must not land among the messages.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(message: object) -> None:
        channel.write(frame(message))
        channel.flush()

    inbox: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_read_messages, args=[inbox]).start()
    try:
        engine, loaded = load(inbox.get())
    except SetupError as error:
        send(LoadFailed(str(error), error.shortfall if isinstance(error, OutOfMemory) else 0))
        return
    send(loaded)
    while True:
        while not (engine.busy and inbox.empty()):
            engine.handle(inbox.get(), inbox.put)
        if outputs := engine.step():
            send(outputs)


try:
    main()
except Exception as crash:
    print(f"{type(crash).__name__}: {crash}", file=sys.stderr, flush=True)
    os._exit(1)  # A plain exit would wait for the reader thread.
