"""The kinds of local model, and the error for asking one to do another's job."""

from typing import Literal

from tokenwire.core.errors import ApiError

Kind = Literal["generator", "embedder", "reranker"]

_IS: dict[Kind, str] = {"generator": "generates text", "embedder": "is an embedding model", "reranker": "is a reranker"}
_LACKS: dict[Kind, str] = {
    "generator": "cannot generate text",
    "embedder": "has no embeddings",
    "reranker": "cannot rerank",
}
_USE: dict[Kind, str] = {"embedder": "Use an embedding model.", "reranker": "Use a reranker."}
_ROUTES: dict[Kind, str] = {"embedder": "/v1/embeddings", "reranker": "/v1/rerank"}


def wrong_kind(name: str, kind: Kind, *, wanted: Kind) -> ApiError:
    advice = _USE[wanted] if kind == "generator" else f"Use it with {_ROUTES[kind]}."
    message = f"The model {name!r} {_IS[kind]} and {_LACKS[wanted]}. {advice}"
    return ApiError(message, param="model", code="model_not_supported")
