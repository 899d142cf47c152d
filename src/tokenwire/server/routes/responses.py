"""Creating a response: recalling what the request names, and storing the result."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tokenwire.core.backend import Backend
from tokenwire.core.errors import ApiError
from tokenwire.core.home import home
from tokenwire.core.json import Json
from tokenwire.core.response import Response, Whole, json_response
from tokenwire.dialects.base import Options, ParsedRequest
from tokenwire.dialects.responses.encode import ResponseEncoder
from tokenwire.dialects.responses.parse import Recalled, parse, references
from tokenwire.server.background import Background
from tokenwire.server.http.router import Call
from tokenwire.server.response_store import ResponseStore
from tokenwire.server.routes.generate import respond
from tokenwire.upstream.headers import caller_of


def store_of(call: Call, options: Options) -> ResponseStore | None:
    """The caller's own responses, unless the server keeps none."""
    if options.keep_responses <= 0:
        return None
    owner = caller_of(call.http.scope["headers"]).decode("latin-1")
    return ResponseStore(home() / "responses.sqlite3", options.keep_responses, owner, call.body.memory.grow)


async def _parse(options: Options, call: Call, fields: Json) -> ParsedRequest:
    recalled = None
    if store := store_of(call, options):
        previous, ids = await call.body.offload(lambda: references(fields))
        if previous and await store.is_running(previous):
            message = f"Previous response with id {previous[:80]!r} is still running. Wait for it, or cancel it."
            raise ApiError(message, param="previous_response_id", code="previous_response_in_progress")
        recalled = Recalled(await store.conversation(previous) if previous else None, await store.items(ids))
    return await call.body.offload(lambda: parse(fields, options, recalled))


@asynccontextmanager
async def create(
    options: Options, background: Background, call: Call, fields: Json, backend: Backend
) -> AsyncIterator[Response]:
    parsed = await _parse(options, call, fields)
    encoder = parsed.encoder(backend.name)
    assert isinstance(encoder, ResponseEncoder)
    store = store_of(call, options) if encoder.response["store"] else None
    if store:
        await store.check()

    async def keep() -> None:
        if store:
            await store.save(encoder.response, encoder.context.earlier, encoder.context.inputs)

    if store and encoder.response["background"]:
        opening = background.start(call, parsed, encoder, backend, store)
    else:
        opening = respond(call, parsed, encoder, backend, keep)
    async with opening as response:
        yield response


async def count_tokens(options: Options, call: Call, fields: Json, backend: Backend) -> Whole:
    tokens = await backend.count_tokens((await _parse(options, call, fields)).request)
    return json_response({"object": "response.input_tokens", "input_tokens": tokens})
