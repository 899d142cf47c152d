"""`/apply-template`, `/tokenize` and `/detokenize`, as llama-server has them."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Raw, Struct
from msgspec.json import encode

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.request import Request
from tokenwire.core.tokenizing import TokenizeRequest, Tokens
from tokenwire.dialects.base import Options
from tokenwire.dialects.body import check_others, invalid, typed
from tokenwire.dialects.chat import parse as chat

# Each is tokenized alone, which costs far more than its few bytes.
MAX_TEXTS = 10_000

_Token = Annotated[int, Meta(ge=0)]


class _TemplateBody(Struct):
    return_tokens: bool = False


class _TokenizeBody(Struct):
    content: str | list[str | _Token] | None = None
    model: str | None = None
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class _DetokenizeBody(Struct):
    tokens: list[_Token] = []
    model: str | None = None


@dataclass(frozen=True)
class TokenizeCall:
    request: TokenizeRequest
    with_pieces: bool

    def answer(self, tokens: Tokens) -> Json:
        if not self.with_pieces:
            return {"tokens": tokens.ids}
        # Each is encoded once, so that a long text does not become a million objects.
        pieces = dict(zip(tokens.ids, tokens.pieces, strict=True))
        entries = {token: Raw(encode({"id": token, "piece": _spelt(piece)})) for token, piece in pieces.items()}
        return {"tokens": [entries[token] for token in tokens.ids]}


def _spelt(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


def parse_template(body: Json, options: Options) -> tuple[Request, bool]:
    """A chat request, and whether its tokens are wanted too."""
    fields = body | {"model": body.get("model") or "", "return_tokens": None}  # llama-server's clients name no model.
    return chat.parse(fields, options).request, typed(body, _TemplateBody).return_tokens


def parse_tokenize(body: Json) -> TokenizeCall:
    given = typed(body, _TokenizeBody)
    # Other servers' names for the text. To ignore one would be to say that it has no tokens.
    for name in ("prompt", "messages", "text", "input", "inputs") if given.content is None else ():
        if body.get(name) is not None:
            raise unsupported(name, f"Send the text as 'content', not as '{name}'. /apply-template writes out a chat.")
    check_others(body, _TokenizeBody, {"add_special_tokens": (given.add_special,)})
    content = [given.content] if isinstance(given.content, str) else given.content or []
    if sum(isinstance(item, str) for item in content) > MAX_TEXTS:
        raise invalid("content", f"it has more than {MAX_TEXTS} texts")
    return TokenizeCall(TokenizeRequest(content, given.add_special, given.parse_special), given.with_pieces)


def parse_detokenize(body: Json) -> list[int]:
    check_others(body, _DetokenizeBody, {"ids": ()})
    return typed(body, _DetokenizeBody).tokens
