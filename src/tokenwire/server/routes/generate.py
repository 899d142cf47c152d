"""Answering a request with a backend's events, streamed or whole."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager

from tokenwire import sse
from tokenwire.core.answer import Answer
from tokenwire.core.backend import Backend, Generation
from tokenwire.core.events import Event, Failed, PartDelta, Usage
from tokenwire.core.json import Json
from tokenwire.core.log import log
from tokenwire.core.offload import offload
from tokenwire.core.record import current
from tokenwire.core.response import Piece, Response, Stream, Whole, json_response
from tokenwire.dialects.base import Encoder, Options, ParsedRequest, Parser
from tokenwire.dialects.messages.parse import parse_count
from tokenwire.server.http.failures import internal_error
from tokenwire.server.http.router import Call

# About what a token's JSON takes beside its text, for each delta and each alternative in its logprobs.
_ENTRY_BYTES = 64

Keeper = Callable[[], Awaitable[None]]
"""Stores an answer that has been encoded to its end, before the client has that end."""


@asynccontextmanager
async def serve(parse: Parser, options: Options, call: Call, fields: Json, backend: Backend) -> AsyncIterator[Response]:
    parsed = await call.body.offload(lambda: parse(fields, options))
    async with respond(call, parsed, parsed.encoder(backend.name), backend) as response:
        yield response


async def count_message_tokens(call: Call, fields: Json, backend: Backend) -> Whole:
    request = await call.body.offload(lambda: parse_count(fields))
    return json_response({"input_tokens": await backend.count_tokens(request)})


@asynccontextmanager
async def respond(
    call: Call, parsed: ParsedRequest, encoder: Encoder, backend: Backend, keep: Keeper | None = None
) -> AsyncIterator[Response]:
    async with backend.generate(parsed.request) as generation:
        # An answer may repeat its request, as a response does with the tools.
        answering = Answering(generation, encoder, keep, size=len(call.body.data))
        if parsed.streamed:
            async with aclosing(answering.pieces()) as pieces:
                yield Stream(pieces, answering.ping)
        else:
            yield await answering.whole()


class Answering:
    """Encodes one generation, and tells the record of its tokens, usage and failure."""

    def __init__(self, generation: Generation, encoder: Encoder, keep: Keeper | None, size: int) -> None:
        self._generation = generation
        self._encoder = encoder
        self._keep = keep
        self._record = current()
        self._size = size
        """About how many bytes it takes to encode the whole answer so far."""
        self._waiting = True

    async def whole(self) -> Whole:
        answer = Answer()
        async for batch in self._generation:
            self._note(batch)
            for event in batch:
                answer.add(event)
        response = await offload(lambda: json_response(self._encoder.whole(answer)), self._size)
        if self._keep:
            await self._keep()
        return response

    def ping(self) -> bytes:
        # An encoder's ping may be a numbered event, which must not overtake one that is on its way.
        return self._encoder.ping() if self._waiting else sse.KEEP_ALIVE

    async def pieces(self) -> AsyncGenerator[Piece]:
        try:
            async for batch in self._generation:
                self._waiting, last = False, batch[-1]
                added = self._note(batch)
                if isinstance(last, Failed):
                    yield Piece(b"", failure=last.error)
                # More than deltas may close a part, which repeats all of it.
                data = await self._encode(
                    batch, added if all(type(each) is PartDelta for each in batch) else self._size
                )
                if self._keep and isinstance(last, Usage | Failed):
                    await self._keep()
                yield Piece(data, has_output=added > 0 or isinstance(last, Usage))
                self._waiting = not isinstance(last, Usage | Failed)
        except Exception:
            log.exception("A stream failed")
            self._waiting, error = False, internal_error()
            self._record.fail(error)
            yield Piece(self._encoder.stream([Failed(error)]), failure=error)

    def _encode(self, batch: list[Event], size: int) -> Awaitable[bytes]:
        return offload(lambda: self._encoder.stream(batch), size)

    def _note(self, batch: list[Event]) -> int:
        """Returns about how many bytes the batch adds to the answer."""
        added = 0
        for event in batch:
            if type(event) is PartDelta:
                entries = 1 + sum(1 + len(token.alternatives) for token in event.logprobs)
                added += len(event.text) + _ENTRY_BYTES * entries
        if added:
            self._size += added
            self._record.token()
        if isinstance(last := batch[-1], Usage):
            self._record.usage = last
        elif isinstance(last, Failed):
            self._record.fail(last.error)
        return added
