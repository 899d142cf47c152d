"""What the server needs from a model to show its prompts and tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from tokenwire.core.request import Request

MAX_TOKENS = 1_000_000
"""The most tokens that one answer may list."""


@dataclass(frozen=True)
class TokenizeRequest:
    content: Sequence[str | int]
    """Texts, and token ids that pass through."""
    add_special: bool = False
    parse_special: bool = True


class Tokens(NamedTuple):
    ids: list[int]
    pieces: list[bytes]
    """The bytes of each."""


class ShownPrompt(NamedTuple):
    text: str
    tokens: list[int] | None = None


@runtime_checkable
class Tokenizing(Protocol):
    """Each method raises `ApiError`. None of them minds the length of the context."""

    async def apply_template(self, request: Request, *, with_tokens: bool) -> ShownPrompt: ...

    async def tokenize(self, request: TokenizeRequest) -> Tokens: ...

    async def detokenize(self, tokens: list[int]) -> str: ...
