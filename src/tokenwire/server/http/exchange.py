"""One HTTP exchange: a bounded body in, and a response out that notices when the client is gone."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Send

from tokenwire.core.budget import Reservation
from tokenwire.core.errors import ApiError
from tokenwire.core.record import current
from tokenwire.core.response import Stream, Whole

MAX_BODY_BYTES = 16 * 2**20
MAX_RELAYED_BYTES = 64 * 2**20
# For a model that reads images. Clients send all of a conversation's again on each turn.
MAX_IMAGE_BODY_BYTES = 64 * 2**20
# A body has this long to arrive, and a second more for each so many bytes of it.
BODY_SECONDS = 30.0
BODY_BYTES_PER_SECOND = 16 * 1024
KEEP_ALIVE_SECONDS = 2.0
STALL_SECONDS = 60.0

EVENT_STREAM_HEADERS = {
    b"content-type": b"text/event-stream; charset=utf-8",
    b"cache-control": b"no-cache, no-transform",
    b"x-accel-buffering": b"no",
}


def check_size(size: float, limit: int) -> None:
    if size > limit:
        raise ApiError(f"The request body is larger than {limit // 2**20} MiB.", status=413, code="request_too_large")


async def read_body(request: Request, limit: int, memory: Reservation) -> bytes:
    """Read a body of up to `limit` bytes. Memory is reserved as they arrive, so a declared length takes none."""
    # As a float, because `int` refuses thousands of digits, even if they are leading zeros.
    check_size(float(request.headers.get("content-length", 0)), limit)
    body, loop = bytearray(), asyncio.get_running_loop()
    start = loop.time()
    try:
        async with asyncio.timeout(BODY_SECONDS) as deadline:
            async for piece in request.stream():
                check_size(len(body) + len(piece), limit)
                memory.grow(len(piece))
                body += piece
                deadline.reschedule(min(start + len(body) / BODY_BYTES_PER_SECOND, loop.time()) + BODY_SECONDS)
    except TimeoutError:
        raise ApiError("The request body came too slowly.", status=408, code="request_timeout") from None
    return bytes(body)


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[Callable[[], None]]:
    """Interrupt the block with `ClientDisconnect` when the client leaves, or when the yielded function is called."""

    def hang_up() -> None:
        if not deadline.expired():
            deadline.reschedule(0)

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        hang_up()

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield hang_up
            finally:
                watcher.cancel()
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise


async def send_whole(send: Send, response: Whole) -> None:
    length = [] if response.status == 304 else [(b"content-length", b"%d" % len(response.body))]
    await send({"type": "http.response.start", "status": response.status, "headers": [*response.headers, *length]})
    await send({"type": "http.response.body", "body": response.body})


class StreamSender:
    """Sends a stream. It pings while an event stream is silent, and hangs up on a reader that stalls."""

    def __init__(self, send: Send, stream: Stream, hang_up: Callable[[], None]) -> None:
        self._send = send
        self._stream = stream
        self._hang_up = hang_up
        self._writes = 0
        self._blocked = False

    async def run(self) -> None:
        stream = self._stream
        fixed = EVENT_STREAM_HEADERS if stream.ping else {}
        headers = [*fixed.items(), *(header for header in stream.headers if header[0] not in fixed)]
        await self._send({"type": "http.response.start", "status": stream.status, "headers": headers})
        watchdog = asyncio.create_task(self._watch())
        try:
            # In a task of its own, which cancellation still reaches. Each token then resumes one frame, not all.
            ended = await asyncio.create_task(self._write_pieces())
        finally:
            watchdog.cancel()
        if ended:
            await self._send({"type": "http.response.body", "body": b""})

    async def _write_pieces(self) -> bool:
        """Whether the body may be ended. A failed one that cannot say so is left open, which cuts the connection."""
        async for data, _, failure in self._stream.pieces:
            if failure and not self._stream.ping:
                return False
            if data:
                # Each write is awaited, so a slow reader slows an upstream instead of filling memory.
                self._blocked = True
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
                self._blocked = False
                self._writes += 1
        return True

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
            elif self._stream.ping:
                await self._send({"type": "http.response.body", "body": self._stream.ping(), "more_body": True})
        current().error = "slow_reader"
        self._hang_up()
