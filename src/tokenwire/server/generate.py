"""The endpoint behind every generating route."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from tokenwire.core.answer import Answer
from tokenwire.core.backend import Generation
from tokenwire.core.events import Event, Failed, PartDelta, Usage
from tokenwire.core.json import Json
from tokenwire.core.record import Record, current
from tokenwire.dialects.base import Call, Encoder, Options, Parser
from tokenwire.dialects.body import read_object
from tokenwire.server.catalog import Models
from tokenwire.server.http.exchange import (
    INLINE_BODY_BYTES,
    EventStream,
    json_response,
    read_body,
    shallow,
    while_connected,
)
from tokenwire.server.http.failures import error_code, internal_error

T = TypeVar("T")
log = logging.getLogger("tokenwire")


async def parsed(body: bytes, parse: Callable[[Json], T]) -> T:
    if len(body) <= INLINE_BODY_BYTES:
        return parse(read_object(body))
    return await asyncio.to_thread(lambda: parse(read_object(body)))


class GenerateEndpoint:
    """A plain ASGI app. A streaming response class would leave the generation running after a disconnect."""

    def __init__(self, parse: Parser, models: Models, options: Options) -> None:
        self._parse = parse
        self._models = models
        self._options = options

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            call = await self._read(await read_body(Request(scope, receive)), scope)
            backend = self._models.find(call.request.model, scope)
            encoder, record = call.encoder(backend.name), current()
            record.model = record.model or backend.name
            async with while_connected(receive) as deadline, backend.generate(call.request) as generation:
                if call.streamed:
                    async with EventStream(send, deadline, ping=encoder.ping) as stream:
                        await shallow(self._stream(generation, encoder, stream, scope))
                else:
                    answer = encoder.whole(await _fold(generation))
                    await self._finishing(encoder, scope)
                    await json_response(answer)(scope, receive, send)

    async def _read(self, body: bytes, scope: Scope) -> Call:
        return await parsed(body, lambda fields: self._parse(fields, self._options))

    async def _finishing(self, encoder: Encoder, scope: Scope) -> None:
        """For a route that keeps its answers: this one is encoded to its end, and the client does not have that yet."""

    async def _stream(self, generation: Generation, encoder: Encoder, stream: EventStream, scope: Scope) -> None:
        record = current()
        try:
            async for batch in generation:
                _note(batch, record)
                data = encoder.stream(batch)
                if isinstance(batch[-1], Usage | Failed):
                    await self._finishing(encoder, scope)
                await stream.write(data)
        except Exception:
            if stream.refused:
                raise
            log.exception("A stream failed")
            record.error = "server_error"
            await stream.write(encoder.stream([Failed(internal_error())]))


async def _fold(generation: Generation) -> Answer:
    answer, record = Answer(), current()
    async for batch in generation:
        _note(batch, record)
        for event in batch:
            answer.add(event)
    return answer


def _note(batch: list[Event], record: Record) -> None:
    if any(type(event) is PartDelta for event in batch):
        record.token()
    if isinstance(last := batch[-1], Usage):
        record.usage = last
    elif isinstance(last, Failed):
        record.error = error_code(last.error)
