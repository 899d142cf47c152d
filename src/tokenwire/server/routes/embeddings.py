"""The embeddings route."""

from tokenwire.core.backend import Backend
from tokenwire.core.embedding import Embedder
from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.core.kinds import wrong_kind
from tokenwire.core.offload import offload
from tokenwire.core.record import current
from tokenwire.core.response import Whole, json_response
from tokenwire.dialects.embeddings import parse
from tokenwire.server.http.router import Call


async def embed(call: Call, fields: Json, backend: Backend) -> Whole:
    parsed, name = await call.body.offload(lambda: parse(fields)), backend.name
    if not isinstance(backend, Embedder):
        raise wrong_kind(name, "generator", wanted="embedder")
    embeddings = await backend.embed(parsed.request)
    current().usage = Usage(embeddings.tokens, 0)
    return await offload(lambda: json_response(parsed.answer(name, embeddings)), sum(map(len, embeddings.vectors)))
