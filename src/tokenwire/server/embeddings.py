"""The embeddings route."""

import asyncio
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tokenwire.core.embedding import Embedder, cannot_embed
from tokenwire.core.events import Usage
from tokenwire.core.record import current
from tokenwire.dialects.base import Options
from tokenwire.dialects.embeddings import parse
from tokenwire.server.catalog import Models
from tokenwire.server.generate import parsed
from tokenwire.server.http.exchange import json_response, read_body, while_connected


def routes(models: Models, options: Options) -> list[Route]:
    return [Route("/v1/embeddings", _Endpoint(models), methods=["POST"])]


class _Endpoint:
    """A plain ASGI app, so that a disconnect cancels the work."""

    def __init__(self, models: Models) -> None:
        self._models = models

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            call = await parsed(await read_body(Request(scope, receive)), parse)
            backend = self._models.find(call.request.model, scope)
            name = backend.name
            if not isinstance(backend, Embedder):
                raise cannot_embed(name)
            async with while_connected(receive):
                embeddings = await backend.embed(call.request)
            current().usage = Usage(embeddings.tokens, 0)
            response = await asyncio.to_thread(lambda: json_response(call.answer(name, embeddings)))
            await response(scope, receive, send)
