"""What the server needs from anything that embeds."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from tokenwire.core.errors import ApiError


@dataclass(frozen=True)
class EmbeddingRequest:
    model: str | None
    inputs: list[str] | list[list[int]]
    batched: bool = True
    """Whether the client sent a list of inputs, and not a single one."""
    dimensions: int | None = None

    def param(self, index: int) -> str:
        """What the client knows an input as."""
        return f"input[{index}]" if self.batched else "input"


@dataclass(frozen=True)
class Embeddings:
    vectors: list[bytes]
    """One for each input, in order: little-endian float32, of unit length."""
    tokens: int


@runtime_checkable
class Embedder(Protocol):
    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        """Raises `ApiError`. Cancelling it cancels what still runs."""
        ...


def cannot_embed(name: str) -> ApiError:
    message = f"The model {name!r} generates text and has no embeddings. Use an embedding model."
    return ApiError(message, param="model", code="model_not_supported")


def cannot_generate(name: str) -> ApiError:
    message = f"The model {name!r} is an embedding model and cannot generate text. Use it with /v1/embeddings."
    return ApiError(message, param="model", code="model_not_supported")
