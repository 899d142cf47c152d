"""A rerank request on the server's side: the query and each document as one input, laid out as the model was taught."""

import re
import struct
from typing import Literal

from tokenwire.core.embedding import Truncation
from tokenwire.core.errors import SetupError
from tokenwire.core.reranking import Ranking, RerankRequest
from tokenwire.local.embedding import too_long, within_budget
from tokenwire.local.tokenizer import Excerpt, Tokenizer

MAX_REQUEST_TOKENS = 1_000_000

_Layout = list[list[int] | Literal["query", "document"]]
"""The model's own tokens, and the places of the two texts among them."""
# A space before a text belongs to that text's first token.
_PLACE = re.compile(r"( ?)\{(query|document)\}")
# More than a template can save, where its tokens merge with the ends of the texts.
_SEAM_TOKENS = 16


class PairEncoder:
    """Users' text is never read for control tokens, so it cannot spell a separator."""

    def __init__(self, tokenizer: Tokenizer, context: int) -> None:
        self._tokenizer = tokenizer
        self._context = context
        self._template = tokenizer.vocabulary.chat_template("rerank")
        self._spaces = {name: space for space, name in _PLACE.findall(self._template or "")}
        self._layout = self._templated(self._template) if self._template else self._separated()
        self._own_tokens = sum(len(part) for part in self._layout if isinstance(part, list))

    def _separated(self) -> _Layout:
        vocabulary = self._tokenizer.vocabulary
        if not (closing := self._tokenizer.closing or vocabulary.separator):
            raise SetupError("This reranker has neither a separator token nor a 'rerank' template.")
        between = closing + (vocabulary.separator if vocabulary.doubles_separator else [])
        return [self._tokenizer.opening, "query", between, "document", closing]

    def _templated(self, template: str) -> _Layout:
        if sorted(name for _, name in _PLACE.findall(template)) != ["document", "query"]:
            raise SetupError("This reranker's template must hold {query} and {document}, once each.")
        opening, _, first, between, _, second, closing = _PLACE.split(template)
        encode = self._tokenizer.vocabulary.encode
        return [encode(opening, True), first, encode(between, True), second, encode(closing, True)]  # type: ignore[list-item]

    def encode(self, request: RerankRequest) -> list[list[int]]:
        query = self._excerpt(request.query, "query", request.truncation)
        if not request.truncation and (count := self._own_tokens + query.total) > self._context:
            raise too_long("query", count, self._context, estimated=query.estimated)
        params = [f"{request.field}[{index}]" for index in range(len(request.documents))]
        pairs = (
            (param, self._pair(request, query, text, param))
            for param, text in zip(params, request.documents, strict=True)
        )
        return within_budget(pairs, MAX_REQUEST_TOKENS, request.field)

    def _excerpt(self, text: str, name: str, truncation: Truncation | None) -> Excerpt:
        from_end = bool(truncation and truncation.keep_end)
        text = self._spaces.get(name, "") + text
        return self._tokenizer.excerpt(text, self._context, parse_control=False, from_end=from_end)

    def _pair(self, request: RerankRequest, query: Excerpt, text: str, param: str) -> list[int]:
        document, truncation = self._excerpt(text, "document", request.truncation), request.truncation
        limit = truncation.limit(self._context) if truncation else self._context
        count, estimated = self._own_tokens + query.total + document.total, query.estimated or document.estimated
        may_fit = not estimated and count <= limit + _SEAM_TOKENS
        if may_fit and not (truncation and document.total > truncation.document_limit(limit)):
            tokens = self._filled(request.query, text) or self._joined(query.tokens, document.tokens)
            if (count := len(tokens)) <= limit:
                return tokens
        if not truncation:
            raise too_long(param, count, self._context, estimated=estimated, beside=" with the query")
        room = truncation.room(self._context, self._own_tokens, at_least=2)
        # The longer text gives way first, as in the tokenizers that these models are trained with.
        wanted = min(document.total, truncation.document_limit(room))
        asked = truncation.cut(query.tokens, max(room - wanted, room // 2))
        return self._joined(asked, truncation.cut(document.tokens, min(wanted, room - len(asked))))

    def _filled(self, query: str, document: str) -> list[int] | None:
        """The template's tokens. It is tokenized whole, because a token may span the end of a text."""
        if not self._template:
            return None
        vocabulary, texts = self._tokenizer.vocabulary, {"query": query, "document": document}
        filled = _PLACE.sub(lambda place: place[1] + vocabulary.markers.escape(texts[place[2]]), self._template)
        return vocabulary.encode(filled, True)

    def _joined(self, query: list[int], document: list[int]) -> list[int]:
        texts = {"query": query, "document": document}
        return [token for part in self._layout for token in (texts[part] if isinstance(part, str) else part)]


def ranking(vectors: list[bytes], tokens: int) -> Ranking:
    """A reranker's worker gives each input a vector of one number."""
    return Ranking([logit for (logit,) in struct.iter_unpack("<f", b"".join(vectors))], tokens)
