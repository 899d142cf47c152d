"""One HTTP exchange: a bounded body in, and an answer out that notices when the client is gone."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from msgspec.json import encode
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Send

from tokenwire import sse
from tokenwire.core.errors import ApiError
from tokenwire.core.record import current

MAX_BODY_BYTES = 16 * 2**20
# A larger body is parsed off the event loop, so that running streams keep flowing.
INLINE_BODY_BYTES = 64 * 1024
# A body has this long to arrive, and a second more for each so many bytes of it.
BODY_SECONDS = 30.0
BODY_BYTES_PER_SECOND = 16 * 1024
KEEP_ALIVE_SECONDS = 2.0
STALL_SECONDS = 60.0

STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(content), status, headers, media_type="application/json")


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    too_large = ApiError(
        f"The request body is larger than {limit // 2**20} MiB.",
        status=413,
        code="request_too_large",
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body, loop = bytearray(), asyncio.get_running_loop()
    start = loop.time()
    try:
        async with asyncio.timeout(BODY_SECONDS) as deadline:
            async for piece in request.stream():
                body += piece
                if len(body) > limit:
                    raise too_large
                deadline.reschedule(min(start + len(body) / BODY_BYTES_PER_SECOND, loop.time()) + BODY_SECONDS)
    except TimeoutError:
        raise ApiError("The request body came too slowly.", status=408, code="request_timeout") from None
    return bytes(body)


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[asyncio.Timeout]:
    """Interrupt the block with `ClientDisconnect` when the client leaves, or the yielded deadline passes."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not deadline.expired():
            deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield deadline
            finally:
                watcher.cancel()
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise


def shallow(pump: Coroutine[Any, Any, None]) -> Awaitable[None]:
    """In a task of its own, which its awaiter's cancellation reaches. Each token then resumes one frame, not all."""
    return asyncio.create_task(pump)


class EventStream:
    """A streamed body. It pings while it is silent, and gives up on a reader that stalls."""

    def __init__(
        self,
        send: Send,
        deadline: asyncio.Timeout,
        headers: Sequence[tuple[bytes, bytes]] = (),
        ping: Callable[[], bytes] = lambda: sse.KEEP_ALIVE,
    ) -> None:
        self._ping = ping
        self._send = send
        self._headers = STREAM_HEADERS + [header for header in headers if header[0] not in dict(STREAM_HEADERS)]
        self._deadline = deadline
        self._writes = 0
        self._blocked = False

    async def __aenter__(self) -> "EventStream":
        await self._send({"type": "http.response.start", "status": 200, "headers": self._headers})
        self._watchdog = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        self._watchdog.cancel()
        if error_type is None:
            await self._send({"type": "http.response.body", "body": b""})

    @property
    def refused(self) -> bool:
        """After an exception: it came from a write."""
        return self._blocked

    async def write(self, events: bytes) -> None:
        if events:
            self._blocked = True
            await self._send({"type": "http.response.body", "body": events, "more_body": True})
            self._blocked = False
            self._writes += 1

    async def _watch(self) -> None:
        # One timer per stream, where a timeout around each write would cost one per token.
        stalled = 0.0
        while stalled < STALL_SECONDS:
            writes = self._writes
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            if self._writes != writes:
                stalled = 0.0
            elif self._blocked:
                stalled += KEEP_ALIVE_SECONDS
            else:
                await self._send({"type": "http.response.body", "body": self._ping(), "more_body": True})
        current().error = "slow_reader"
        if not self._deadline.expired():
            self._deadline.reschedule(0)
