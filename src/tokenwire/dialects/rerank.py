"""`/v1/rerank`, as Cohere, Jina and llama-server have it. With `texts`, it is that of Text Embeddings Inference."""

import math
import secrets
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from tokenwire.core.embedding import Truncation
from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.reranking import Ranking, RerankRequest
from tokenwire.dialects.body import check_others, convert, invalid, typed
from tokenwire.dialects.truncation import TruncationFields

MAX_DOCUMENTS = 10_000

_Count = Annotated[int, Meta(ge=1)]
_NOT_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "instruction": ("",),
    "instruct": ("",),
    "chat_template_kwargs": ({},),
    "max_tokens_per_query": (0,),
    "activation": (True,),
    "use_activation": (True,),
    "relevant_spans": (),
    "return_embeddings": (False,),
    "stream": (False,),
}


class _Body(TruncationFields, kw_only=True):
    query: str | Json
    documents: list[str | Json]
    model: str | None = None
    top_n: _Count | None = None
    top_k: _Count | None = None
    """Voyage's name for `top_n`."""
    return_documents: bool = False
    raw_scores: bool = False
    rank_fields: list[str] = []  # noqa: RUF012
    max_chunks_per_doc: _Count | None = None
    user: Any = None


class _TextsBody(TruncationFields, kw_only=True):
    query: str | Json
    texts: list[str | Json]
    model: str | None = None
    top_n: _Count | None = None
    return_text: bool = False
    raw_scores: bool = False


@dataclass(frozen=True)
class RerankCall:
    request: RerankRequest
    given: _Body | _TextsBody

    def answer(self, model: str, ranking: Ranking) -> Json | list[Json]:
        given, texts, logits = self.given, self.request.documents, ranking.logits
        # By logit, since scores close to 1 round to the same number.
        best = sorted(range(len(logits)), key=logits.__getitem__, reverse=True)[: given.top_n]
        scores = {index: logits[index] if given.raw_scores else _sigmoid(logits[index]) for index in best}
        if isinstance(given, _TextsBody):
            return [
                {"index": index, "score": score} | ({"text": texts[index]} if given.return_text else {})
                for index, score in scores.items()
            ]
        results: list[Json] = [{"index": index, "relevance_score": score} for index, score in scores.items()]
        for result in results if given.return_documents else ():
            document = given.documents[result["index"]]
            result["document"] = {"text": document} if isinstance(document, str) else document
        return {
            "id": f"rerank-{secrets.token_hex(12)}",
            "object": "list",
            "model": model,
            "results": results,
            "usage": {"prompt_tokens": ranking.tokens, "total_tokens": ranking.tokens},
            "meta": {"tokens": {"input_tokens": ranking.tokens}},  # Where Cohere's clients look for the usage.
        }


def _sigmoid(logit: float) -> float:
    odds = math.exp(-abs(logit))
    return (1 if logit >= 0 else odds) / (1 + odds)


def parse(body: Json) -> RerankCall:
    given: _Body | _TextsBody
    if body.get("documents") is None and body.get("texts") is not None:
        given = typed(body, _TextsBody)
        field, documents, names, truncation = "texts", given.texts, ["text"], given.asked_truncation()
    else:
        given = typed(body, _Body)
        given.top_n = given.top_n or given.top_k
        field, documents, names = "documents", given.documents, given.rank_fields or ["text"]
        # A document is never scored in chunks, but its first chunk alone is what truncation leaves.
        truncation = given.asked_truncation() or (Truncation() if given.max_chunks_per_doc == 1 else None)
    check_others(body, type(given), _NOT_IMPLEMENTED)
    if not (query := _text(given.query, {"text": 0}, "query")):
        raise invalid("query", "it is empty")
    if not 0 < len(documents) <= MAX_DOCUMENTS:
        raise invalid(field, f"it has {len(documents)} items, and must have from 1 to {MAX_DOCUMENTS}")
    order = {name: place for place, name in enumerate(names)}
    texts = [_text(document, order, f"{field}[{index}]") for index, document in enumerate(documents)]
    return RerankCall(RerankRequest(query, texts, truncation, field), given)


def _text(item: str | Json, order: dict[str, int], param: str) -> str:
    """What the model reads of a string, or of an object: the fields in `order`, each on a line."""
    if isinstance(item, str):
        return item
    if item.get("image"):
        raise unsupported(f"{param}.image", f"A local reranker reads text only, and '{param}.image' is set.")
    names = sorted((name for name in item if name in order and item[name] is not None), key=order.__getitem__)
    if not names:
        raise invalid(param, "it has no 'text', or none of the fields that 'rank_fields' names in its place")
    return "\n".join(convert(item[name], str, f"{param}.{name[:100]}") for name in names)
