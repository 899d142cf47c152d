"""Opening a call on the first of several targets that answers."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from time import monotonic
from types import MappingProxyType

from tokenwire.core.errors import ApiError
from tokenwire.core.offload import offload
from tokenwire.core.record import current, warn
from tokenwire.core.response import Piece, Response, Stream, Whole
from tokenwire.server.breaker import Breaker
from tokenwire.server.continuation import open_continued
from tokenwire.server.http.router import Call, NoRoute, Opening
from tokenwire.server.lineup import Attempt, Lineup, calls_for_another
from tokenwire.server.targets import ANY_MODEL, Operation, Target
from tokenwire.upstream.translation.failures import api_error, read_error

# All before the first token is kept back this long, because the first byte ends the chance to fail over.
# Reverse proxies commonly give up at 60.
PATIENCE_SECONDS = 45.0
_MOST_HELD_BYTES = 2**20


@asynccontextmanager
async def first_to_answer(
    targets: Sequence[Target],
    call: Call,
    operation: Operation,
    breakers: Mapping[str, Breaker] = MappingProxyType({}),
    *,
    continues: bool = False,
) -> AsyncIterator[Response]:
    """Try each target until one begins to answer. The last one's response stands, whatever it is.

    With `continues`, those that are left may also take over an answer that fails later.
    """
    lineup, reserved = Lineup(targets, breakers, reports=operation.runs_model), call.body.memory.size
    asked = call.body.model if isinstance(call.body.model, str) else ""
    while attempt := lineup.take():
        target = attempt.target
        current().restart(asked if target.name == ANY_MODEL else target.name)
        start = partial(open_continued, attempt, lineup) if continues else target.open
        opening = _reported(partial(start, call, operation), attempt) if attempt.reports else start(call, operation)
        if not lineup.left:
            async with opening as response:
                yield response
            return
        async with AsyncExitStack() as stack:
            try:
                response = await _begun(opening, stack)
            except ApiError as error:
                if not calls_for_another(error):
                    raise
                error.__traceback__ = None  # As in the router: its frames hold the body.
                warn(f"{target.name} failed with status {error.status}.")
                current().passed_over.append(target.name)
            else:
                lineup.committed = True
                yield response
                return
        call.body.memory.shrink_to(reserved)
    raise NoRoute


async def _refusal(response: Response) -> ApiError:
    """The error in a relayed response. Its status may mislead: some upstreams answer an overflow with a 500."""
    body = response.body if isinstance(response, Whole) else b""
    return await offload(
        lambda: api_error(read_error(body, response.status), response.status, response.headers, str), len(body)
    )


@asynccontextmanager
async def _reported(start: Callable[[], Opening], attempt: Attempt) -> AsyncIterator[Response]:
    """Open a response, and tell the attempt how it goes."""

    async def watched(pieces: AsyncIterator[Piece]) -> AsyncIterator[Piece]:
        async for piece in pieces:
            if piece.failure:
                attempt.end(piece.failure)
            elif piece.has_output:
                attempt.answered()
            yield piece
        attempt.answered()

    with attempt:
        async with start() as response:
            if response.status >= 300:
                attempt.end(await _refusal(response))
            elif isinstance(response, Stream):
                response = replace(response, pieces=watched(response.pieces))
            else:
                attempt.answered()
            yield response


async def _begun(opening: Opening, stack: AsyncExitStack) -> Response:
    """Open a response and read it up to its first output. A failure before that raises `ApiError`."""
    deadline = monotonic() + PATIENCE_SECONDS
    response = await stack.enter_async_context(opening)
    if response.status >= 300 and calls_for_another(refusal := ApiError("Refused.", status=response.status)):
        raise refusal
    if not isinstance(response, Stream):
        return response

    async def read() -> Piece | None:
        return await anext(response.pieces, None)

    async def stop_reading() -> None:
        reading.cancel()
        await asyncio.wait([reading])

    held = bytearray()
    stack.push_async_callback(stop_reading)
    while True:
        # A task, because a timeout around the read would end the stream and not only the wait.
        await asyncio.wait([reading := asyncio.create_task(read())], timeout=deadline - monotonic())
        if not reading.done() or (piece := reading.result()) is None:
            break
        if piece.failure:
            # Whatever a stream that began with a 200 says of its error, the request was accepted.
            raise piece.failure if piece.failure.status >= 500 else ApiError("The answer failed.", status=502)
        if piece.has_output or len(held) > _MOST_HELD_BYTES or monotonic() > deadline:
            break
        held += piece.data

    async def replayed() -> AsyncIterator[Piece]:
        yield Piece(bytes(held))
        if following := await reading:
            yield following
            async for following in response.pieces:
                yield following

    return replace(response, pieces=replayed())
