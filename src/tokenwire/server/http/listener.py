"""Running an app on a socket until a signal says to stop."""

import asyncio
import errno
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from types import FrameType
from typing import Any

import uvicorn

from tokenwire.core.errors import SetupError
from tokenwire.core.log import log
from tokenwire.server.http.allocator import return_large_blocks
from tokenwire.server.http.connection import IDLE_SECONDS, LimitedConnection
from tokenwire.server.service import Lifespan, Service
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


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, lifespan: Lifespan, on_ready: Callable[[], None], drain: float) -> None:
        super().__init__(config)
        self._service_lifespan = lifespan
        self._on_ready = on_ready
        self._drain_seconds = drain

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
        await super().shutdown(sockets)


async def serve(service: Service, listener: socket.socket, *, on_ready: Callable[[], None], drain: float) -> None:
    """Serve until a signal. SIGTERM gives open requests `drain` seconds. SIGINT, or a second signal, gives none."""
    config = uvicorn.Config(
        service,
        http=LimitedConnection,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=_FLUSH_SECONDS,
    )
    try:
        await service.lifespan.start()
        await _Server(config, service.lifespan, on_ready, drain).serve([listener])
    finally:
        await service.lifespan.close()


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
