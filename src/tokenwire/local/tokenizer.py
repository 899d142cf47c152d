"""Any kind of model's tokenizer, for text that no chat template has written."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from tokenwire.core.errors import ApiError
from tokenwire.core.offload import checkpoint
from tokenwire.core.tokenizing import MAX_TOKENS, TokenizeRequest, Tokens
from tokenwire.local.llama import Vocabulary
from tokenwire.local.wordpiece import WordPiece

# A text of more characters is first tokenized in part.
_LONG_TEXT = 2**16
# Tokens to spare, for a cut that has split a word.
_MARGIN = 100
# What the tokens of one request may spell. A list of ids can stand for a hundred times its own size.
_MAX_TEXT_BYTES = 32 * 2**20


class Excerpt(NamedTuple):
    """A text's tokens, or enough of them from one end."""

    tokens: list[int]
    total: int
    """How many the whole text has."""

    @property
    def estimated(self) -> bool:
        return self.total > len(self.tokens)


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.opening, self.closing = vocabulary.frame()
        self._wordpiece = WordPiece(vocabulary) if vocabulary.is_wordpiece else None

    def excerpt(self, text: str, wanted: int, *, parse_control: bool, from_end: bool = False) -> Excerpt:
        """Tokenize little more of a long text than it takes to get `wanted` tokens."""
        length = _LONG_TEXT
        while length < len(text):
            tokens = list(self._encode(text[-length:] if from_end else text[:length], parse_control))
            if len(tokens) > 2 * wanted + _MARGIN:
                return Excerpt(tokens, max(len(tokens) * len(text) // length, len(tokens) + 1))
            length *= 2
        tokens = list(self._encode(text, parse_control))
        return Excerpt(tokens, len(tokens))

    def tokenize(self, request: TokenizeRequest) -> Tokens:
        self.check_ids([item for item in request.content if isinstance(item, int)], "content")
        ids = within_limit(self._mixed(request), "content")
        return Tokens(ids, self._pieces(ids, "content"))

    def detokenize(self, tokens: list[int]) -> str:
        self.check_ids(tokens, "tokens")
        return b"".join(self._pieces(tokens, "tokens")).decode(errors="replace")

    def check_ids(self, tokens: list[int], param: str, advice: str = "") -> None:
        if max(tokens, default=0) >= self.vocabulary.size:
            message = f"Invalid '{param}': this model's token ids are below {self.vocabulary.size}. {advice}"
            raise ApiError(message.strip(), param=param, code="invalid_value")

    def _pieces(self, tokens: list[int], param: str) -> list[bytes]:
        spellings = self.vocabulary.pieces
        pieces = [spellings[token] for token in tokens]
        if sum(map(len, pieces)) > _MAX_TEXT_BYTES:
            message = f"'{param}' spells more than {_MAX_TEXT_BYTES // 2**20} MiB of text. Split it."
            raise ApiError(message, param=param, code="max_tokens_per_request")
        return pieces

    def _mixed(self, request: TokenizeRequest) -> Iterator[int]:
        for index, item in enumerate(request.content):
            checkpoint()
            if isinstance(item, int):
                yield item
                continue
            tokens = self._encode(item, request.parse_special)
            # As in llama-server, only a text that comes first is framed. Unlike there, BOS is never doubled.
            if request.add_special and index == 0:
                first = list(islice(tokens, len(self.opening)))
                tokens = chain(self.opening if first != self.opening else [], first, tokens, self.closing)
            yield from tokens

    def _encode(self, text: str, parse_control: bool) -> Iterator[int]:
        if self._wordpiece:
            return chain.from_iterable(self._wordpiece.encode_in_runs(text, parse_control))
        text = text if parse_control else self.vocabulary.markers.escape(text)
        return chain.from_iterable(self.vocabulary.encode_in_runs(text))


def within_limit(tokens: Iterable[int], param: str) -> list[int]:
    """The tokens for an answer to list. Tokenizing stops as soon as they are too many."""
    listed = list(islice(tokens, MAX_TOKENS + 1))
    if len(listed) > MAX_TOKENS:
        message = f"An answer may list {MAX_TOKENS} tokens, and '{param}' has more. Split it."
        raise ApiError(message, param=param, code="max_tokens_per_request")
    return listed
