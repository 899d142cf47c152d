"""The rerank route."""

from tokenwire.core.backend import Backend
from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.core.kinds import wrong_kind
from tokenwire.core.record import current
from tokenwire.core.reranking import Reranker
from tokenwire.core.response import Whole, json_response
from tokenwire.dialects.rerank import parse
from tokenwire.server.http.router import Call

# Cohere's clients call the first two, Jina's the first, and llama-server has all but the second.
PATHS = ("/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking", "/reranking")


async def rerank(call: Call, fields: Json, backend: Backend) -> Whole:
    parsed, name = await call.body.offload(lambda: parse(fields)), backend.name
    if not isinstance(backend, Reranker):
        raise wrong_kind(name, "generator", wanted="reranker")
    ranking = await backend.rerank(parsed.request)
    current().usage = Usage(ranking.tokens, 0)
    return await call.body.offload(lambda: json_response(parsed.answer(name, ranking)))
