"""`/v1/embeddings`."""

import struct
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw
from msgspec.json import encode

from tokenwire.core.embedding import EmbeddingRequest, Embeddings
from tokenwire.core.json import Json
from tokenwire.dialects.body import check_others, convert, invalid, typed
from tokenwire.dialects.truncation import TruncationFields

MAX_INPUTS = 2048

_Tokens = list[Annotated[int, Meta(ge=0)]]
_NOT_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "normalize": (True,),
    "embd_normalize": (2,),
    "add_special_tokens": (True,),
    "input_type": (),
    "prompt_name": (),
    "output_dimension": (),
    "output_dtype": ("float",),
    "embed_dtype": ("float32",),
    "stream": (False,),
}


class _Body(TruncationFields, kw_only=True):
    input: str | list[Any]
    model: str | None = None
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    user: Any = None


@dataclass(frozen=True)
class EmbeddingCall:
    request: EmbeddingRequest
    base64: bool

    def answer(self, model: str, embeddings: Embeddings) -> Json:
        return {
            "object": "list",
            "data": [
                # The JSON encoder writes bytes as base64.
                {"object": "embedding", "index": index, "embedding": vector if self.base64 else _numbers(vector)}
                for index, vector in enumerate(embeddings.vectors)
            ],
            "model": model,
            "usage": {"prompt_tokens": embeddings.tokens, "total_tokens": embeddings.tokens},
        }


def _numbers(vector: bytes) -> Raw:
    """One vector as JSON. Encoding it here keeps a large batch from becoming millions of Python floats."""
    return Raw(encode(struct.unpack(f"<{len(vector) // 4}f", vector)))


def parse(body: Json) -> EmbeddingCall:
    given = typed(body, _Body)
    check_others(body, _Body, _NOT_IMPLEMENTED)
    inputs, batched = _inputs(given.input)
    request = EmbeddingRequest(given.model, inputs, batched, given.dimensions, given.asked_truncation())
    for index, item in enumerate(inputs):
        if not item:
            raise invalid(request.param(index), "it is empty")
    return EmbeddingCall(request, given.encoding_format == "base64")


def _inputs(given: str | list[Any]) -> tuple[list[str] | list[list[int]], bool]:
    """The inputs, and whether they came as a batch."""
    if isinstance(given, str):
        return [given], False
    if not given or isinstance(given[0], int):
        return [convert(given, _Tokens, "input")], False
    if len(given) > MAX_INPUTS:
        raise invalid("input", f"it has {len(given)} items, and the limit is {MAX_INPUTS}")
    if isinstance(given[0], list):
        return convert(given, list[_Tokens], "input"), True
    return convert(given, list[str], "input"), True
