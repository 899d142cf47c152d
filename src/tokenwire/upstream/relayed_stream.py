"""An upstream's body as the pieces of a stream: repaired, or copied."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from functools import partial
from itertools import count

from tokenwire import sse
from tokenwire.core.errors import SHUTTING_DOWN, ApiError
from tokenwire.core.json import Json
from tokenwire.core.offload import offload
from tokenwire.core.record import current, warn
from tokenwire.core.response import Piece, Stream
from tokenwire.upstream.client import Reply
from tokenwire.upstream.completion import log_findings
from tokenwire.upstream.translation.failures import status_within
from tokenwire.upstream.translation.overflow import read_overflow
from tokenwire.wire.repair import Repairer

# Some gateways send an error after the last event, and some leave the body open. This is how long that event waits.
HOLD_SECONDS = 1.0
# The keep-alive of Responses repeats all the output so far, so most pings there are comments.
_PINGS_PER_SNAPSHOT = 8


class RepairedStream:
    """Feeds a reply to a repairer, and tells the record of its tokens, usage, rules and failure."""

    def __init__(self, reply: Reply, repairer: Repairer) -> None:
        self._reply = reply
        self._repairer = repairer
        self._reading = False
        self._pings = count()
        self._held_until: float | None = None

    def ping(self) -> bytes:
        # A ping may be a numbered event, which must not overtake one that is on its way.
        if not self._reading or (self._repairer.api == "responses" and next(self._pings) % _PINGS_PER_SNAPSHOT):
            return sse.KEEP_ALIVE
        return self._repairer.ping()

    async def pieces(self) -> AsyncGenerator[Piece]:
        """One piece for each read."""
        record, repairer = current(), self._repairer
        try:
            while not repairer.ended:
                failure, data = None, b""
                try:
                    data = await self._read()
                    step = partial(repairer.feed, data) if data else repairer.end
                except ApiError as error:
                    if error.code == SHUTTING_DOWN and not repairer.holding:
                        step, failure = partial(repairer.fail, error.message, SHUTTING_DOWN), error
                    else:
                        warn(error.message)
                        step = partial(repairer.end, error.message)
                # Any read may be the one that completes a huge event.
                events = await offload(step, repairer.backlog + len(data))
                if repairer.gave_tokens:
                    record.token()
                if repairer.error:
                    record.fail(failure := failure or upstream_failed(_status_of(repairer.error)))
                    yield Piece(events, failure=failure)
                else:
                    yield Piece(events, repairer.gave_tokens or repairer.ended)
            await self._reply.linger()
        finally:
            record.usage = repairer.counts
            log_findings(repairer.findings)

    async def _read(self) -> bytes:
        """The next bytes. There are none at the body's end, or once the last event has waited long enough for it."""
        if self._repairer.holding:
            now = asyncio.get_running_loop().time()
            self._held_until = self._held_until or now + HOLD_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._held_until):
                    return await self._reply.read() if now < self._held_until else b""
            return b""
        self._reading = True
        try:
            return await self._reply.read()
        finally:
            self._reading = False


def copied(reply: Reply) -> Stream:
    """The body as it comes."""

    async def pieces() -> AsyncIterator[Piece]:
        # Half a JSON body is of no use to a client, so failover may wait for the rest.
        has_output = reply.content_type != "application/json"
        while data := await reply.read():
            yield Piece(data, has_output)

    return Stream(cutting_on_failure(pieces()), None, reply.headers, reply.status, relayed=True)


async def cutting_on_failure(pieces: AsyncIterator[Piece]) -> AsyncIterator[Piece]:
    """For a body that is not repaired, and so has no other way to say that it failed."""
    try:
        async for piece in pieces:
            yield piece
    except ApiError as error:
        current().fail(upstream_failed())
        warn(error.message)
        yield Piece(b"", failure=error)


def _status_of(error: Json) -> int:
    return 400 if read_overflow(error, 400) else status_within(error)


def upstream_failed(status: int = 502) -> ApiError:
    return ApiError("The upstream's answer failed.", status=status, code="upstream_failed")
