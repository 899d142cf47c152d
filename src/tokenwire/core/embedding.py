"""What the server needs from anything that embeds."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from tokenwire.core.errors import ApiError


@dataclass(frozen=True)
class Truncation:
    """A request's leave to cut an input that is too long."""

    tokens: int | None = None
    """The most for a whole input, where that is less than the context."""
    document_tokens: int | None = None
    """The most for a document alone, without a query and the model's own tokens."""
    keep_end: bool = False

    def limit(self, context: int) -> int:
        return min(self.tokens or context, context)

    def document_limit(self, room: int) -> int:
        return min(self.document_tokens or room, room)

    def room(self, context: int, own_tokens: int, *, at_least: int) -> int:
        """The tokens that are left for text, beside those that the model puts around it."""
        if (room := self.limit(context) - own_tokens) < at_least:
            param = "truncate_prompt_tokens" if self.tokens else None
            message = f"Invalid {param or 'context'!r}: it leaves no room beside the model's own {own_tokens} tokens."
            raise ApiError(message, param=param, code="invalid_value")
        return room

    def cut(self, tokens: list[int], count: int) -> list[int]:
        return tokens[max(len(tokens) - count, 0) :] if self.keep_end else tokens[:count]


@dataclass(frozen=True)
class EmbeddingRequest:
    model: str | None
    inputs: list[str] | list[list[int]]
    batched: bool = True
    """Whether the client sent a list of inputs, and not a single one."""
    dimensions: int | None = None
    truncation: Truncation | None = None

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
