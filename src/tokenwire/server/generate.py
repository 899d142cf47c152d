"""The endpoint behind every generating route."""

import asyncio
import logging
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from tokenwire.core.answer import Answer
from tokenwire.core.backend import Generation
from tokenwire.core.errors import ApiError
from tokenwire.core.events import Failed
from tokenwire.dialects.base import Call, Encoder, Options, Parser
from tokenwire.dialects.body import read_object
from tokenwire.server.catalog import Catalog
from tokenwire.server.exchange import EventStream, json_response, read_body, while_connected

# A larger body is parsed off the event loop, so that running streams keep flowing.
_INLINE_BODY_BYTES = 64 * 1024

log = logging.getLogger("tokenwire")


class GenerateEndpoint:
    """A plain ASGI app. A streaming response class would leave the generation running after a disconnect."""

    def __init__(self, parse: Parser, catalog: Catalog, options: Options) -> None:
        self._parse = parse
        self._catalog = catalog
        self._options = options

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            body = await read_body(Request(scope, receive))
            small = len(body) <= _INLINE_BODY_BYTES
            call = self._read(body) if small else await asyncio.to_thread(self._read, body)
            backend = self._catalog.find(call.request.model)
            encoder = call.encoder(backend.name)
            async with while_connected(receive) as deadline, backend.generate(call.request) as generation:
                if call.streamed:
                    async with EventStream(send, deadline) as stream:
                        await _stream(generation, encoder, stream)
                else:
                    await json_response(encoder.whole(await _fold(generation)))(scope, receive, send)

    def _read(self, body: bytes) -> Call:
        return self._parse(read_object(body), self._options)


async def _fold(generation: Generation) -> Answer:
    answer = Answer()
    async for batch in generation:
        for event in batch:
            answer.add(event)
    return answer


async def _stream(generation: Generation, encoder: Encoder, stream: EventStream) -> None:
    try:
        async for batch in generation:
            await stream.write(encoder.stream(batch))
    except Exception:
        log.exception("A stream failed")
        await stream.write(encoder.stream([Failed(internal_error())]))


def internal_error() -> ApiError:
    return ApiError("The server had an error. Its log has the details.", status=500)
