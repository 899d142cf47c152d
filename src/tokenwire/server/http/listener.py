"""Running an app on a socket until a signal, or the end of a `with` block, says to stop."""

import asyncio
import errno
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any, Protocol

import uvicorn
from starlette.types import Receive, Scope, Send

from tokenwire.core.errors import SetupError
from tokenwire.core.log import log
from tokenwire.server.http.allocator import return_large_blocks
from tokenwire.server.http.connection import IDLE_SECONDS, LimitedConnection
from tokenwire.server.service import Lifespan
from tokenwire.upstream.address import Address

# How long streams get to deliver their last error event.
_FLUSH_SECONDS = 2


def bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (socket.gaierror, UnicodeError):
        raise SetupError(f"Cannot listen on {host!r}: it is not a known host name or address.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(f"Port {port} on {host} is already in use. Choose another with --port.") from None
        raise SetupError(f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def refuse_loop(upstream: Address, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    if upstream.base.port == port and upstream.base.host in (host, "localhost", "127.0.0.1", "0.0.0.0"):
        raise SetupError(f"The server would forward to itself on port {port}. Choose another with --port.")


def allow_many_connections() -> None:
    """A relayed stream takes two descriptors, and the usual soft limit is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))


def base_url(listener: socket.socket) -> str:
    """What a client on this machine would use."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


class App(Protocol):
    """An ASGI app, with the lifespan of what answers its routes."""

    lifespan: Lifespan

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...


class _Server(uvicorn.Server):
    def __init__(self, app: App, on_ready: Callable[[], None], drain: float, cut: bool) -> None:
        config = uvicorn.Config(
            app,
            http=LimitedConnection,
            lifespan="off",
            ws="none",
            log_config=None,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=_FLUSH_SECONDS,
        )
        super().__init__(config)
        self._service_lifespan = app.lifespan
        self._on_ready = on_ready
        self._drain_seconds = drain
        self._cut = cut

    async def live(self, listener: socket.socket) -> None:
        """Serve, within the app's lifespan."""
        try:
            await self._service_lifespan.start()
            await self.serve([listener])
        finally:
            await self._service_lifespan.close()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn would raise the signal again afterwards, and turn a clean stop into a failure.
        if sig == signal.SIGINT or self.should_exit:
            self._drain_seconds = 0
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        started, requests = time.monotonic(), self.server_state.tasks
        if requests and self._drain_seconds:
            log.info("Stopping: %d open requests have %g seconds to finish", len(requests), self._drain_seconds)
        while requests and time.monotonic() - started < self._drain_seconds:
            await asyncio.wait(requests, timeout=0.1)
        self._service_lifespan.interrupt()
        for connection in list(self.server_state.connections):
            if isinstance(connection, LimitedConnection):
                connection.refuse_unfinished_body()
                if self._cut:
                    connection.transport.abort()
        await super().shutdown(sockets)


async def serve(
    app: App, listener: socket.socket, *, on_ready: Callable[[], None], drain: float, cut: bool = False
) -> None:
    """Serve until a signal. SIGTERM gives open requests `drain` seconds. SIGINT, or a second signal, gives none.

    The app then ends them with an error, or with `cut` their connections are dropped.
    """
    await _Server(app, on_ready, drain, cut).live(listener)


@contextmanager
def in_thread(app: App, listener: socket.socket) -> Iterator[None]:
    """Serve on a thread for the length of the block, and then cut what is open. The process is left as it was."""
    ready: Future[None] = Future()
    server = _Server(app, lambda: ready.set_result(None), drain=0, cut=True)

    def run_server() -> None:
        try:
            asyncio.run(server.live(listener))
        except BaseException as error:
            if ready.done():
                raise
            ready.set_exception(error)

    # A filter of this block's own, because a logger holds equal filters once.
    uvicorn_log, is_news = logging.getLogger("uvicorn.error"), partial(_is_news)
    uvicorn_log.addFilter(is_news)
    thread = threading.Thread(target=run_server, name="tokenwire-listener", daemon=True)
    thread.start()
    try:
        ready.result()
        yield
    finally:
        server.should_exit = True
        thread.join()
        uvicorn_log.removeFilter(is_news)


def _is_news(record: logging.LogRecord) -> bool:
    """An unfinished body is how ASGI cuts a connection, and the request's own line already says why."""
    return record.msg != "ASGI callable returned without completing response."


def run(main: Coroutine[Any, Any, None]) -> None:
    """Run on uvloop where there is one, with the log on standard error."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    allow_many_connections()
    return_large_blocks()
    with asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner:
        runner.run(main)
