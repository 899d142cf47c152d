"""Opening a call on the first of several targets that answers."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from time import monotonic

from tokenwire.core.errors import SHUTTING_DOWN, ApiError
from tokenwire.core.record import current, warn
from tokenwire.core.response import Piece, Response, Stream
from tokenwire.server.http.router import Call, NoRoute, Opening
from tokenwire.server.targets import ANY_MODEL, Operation, Target

# All before the first token is kept back this long, because the first byte ends the chance to fail over.
# Reverse proxies commonly give up at 60.
PATIENCE_SECONDS = 45.0
_MOST_HELD_BYTES = 2**20

# These say something of the model. Any other refusal is about the request, and the next model would repeat it.
_MODELS_FAULT = frozenset({401, 402, 403, 404, 408, 429})


def _calls_for_another(status: int) -> bool:
    return status >= 500 or 300 <= status < 400 or status in _MODELS_FAULT


@asynccontextmanager
async def first_to_answer(targets: Sequence[Target], call: Call, operation: Operation) -> AsyncIterator[Response]:
    """Try each target until one begins to answer. The last one's response stands, whatever it is."""
    if not targets:
        raise NoRoute
    reserved = call.body.memory.size
    for target in targets[:-1]:
        async with AsyncExitStack() as attempt:
            try:
                response = await _begun(_open(target, call, operation), attempt)
            except ApiError as error:
                if not _calls_for_another(error.status) or error.code == SHUTTING_DOWN:
                    raise
                error.__traceback__ = None  # As in the router: its frames hold the body.
                warn(f"{target.name} failed with status {error.status}.")
                current().passed_over.append(target.name)
            else:
                yield response
                return
        call.body.memory.shrink_to(reserved)
    async with _open(targets[-1], call, operation) as response:
        yield response


def _open(target: Target, call: Call, operation: Operation) -> Opening:
    asked = call.body.model if isinstance(call.body.model, str) else ""
    current().restart(asked if target.name == ANY_MODEL else target.name)
    return target.open(call, operation)


async def _begun(opening: Opening, attempt: AsyncExitStack) -> Response:
    """Open a response and read it up to its first output. A failure before that raises `ApiError`."""
    deadline = monotonic() + PATIENCE_SECONDS
    response = await attempt.enter_async_context(opening)
    if _calls_for_another(response.status):
        raise ApiError("The model refused.", status=response.status)
    if not isinstance(response, Stream):
        return response

    async def read() -> Piece | None:
        return await anext(response.pieces, None)

    async def stop_reading() -> None:
        reading.cancel()
        await asyncio.wait([reading])

    held = bytearray()
    attempt.push_async_callback(stop_reading)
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
