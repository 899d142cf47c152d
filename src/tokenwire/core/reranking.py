"""What the server needs from anything that reranks."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from tokenwire.core.embedding import Truncation


@dataclass(frozen=True)
class RerankRequest:
    query: str
    documents: list[str]
    truncation: Truncation | None = None
    field: str = "documents"
    """What the client calls the documents."""


@dataclass(frozen=True)
class Ranking:
    logits: list[float]
    """For each document, in order, the log-odds that it is relevant."""
    tokens: int


@runtime_checkable
class Reranker(Protocol):
    async def rerank(self, request: RerankRequest) -> Ranking:
        """Raises `ApiError`. Cancelling it cancels what still runs."""
        ...
