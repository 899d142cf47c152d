"""A model's tokenizer."""

import ctypes
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tokenwire.local.llama import native as lib
from tokenwire.local.llama.library import load_file, read_metadata
from tokenwire.local.markers import GUARD, Markers
from tokenwire.local.segments import segments

_RUN = 2048
_ONE_RUN = re.compile(r"\s+|\S+")


class Vocabulary:
    """A model's tokenizer and chat template, without its weights."""

    def __init__(self, path: Path) -> None:
        params = lib.llama_model_default_params()
        params.vocab_only = True
        no_devices = (ctypes.c_void_p * 1)()  # Keeps this process from opening a GPU context.
        params.devices = ctypes.addressof(no_devices)
        self._model = load_file(path, params)
        self._vocab: Any = lib.llama_model_get_vocab(self._model)
        self.size: int = lib.llama_vocab_n_tokens(self._vocab)
        self.bos = _present(lib.llama_vocab_bos(self._vocab))
        self.eos = _present(lib.llama_vocab_eos(self._vocab))
        self._splits_by_regex = lib.llama_vocab_type(self._vocab) == lib.LLAMA_VOCAB_TYPE_BPE
        self.is_wordpiece: bool = lib.llama_vocab_type(self._vocab) == lib.LLAMA_VOCAB_TYPE_WPM
        self.adds_bos = bool(lib.llama_vocab_get_add_bos(self._vocab))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lib.llama_model_free(self._model)

    def metadata(self, key: str) -> str:
        return read_metadata(self._model, key)

    def entries(self) -> list[str]:
        """Every token as the file spells it."""
        return [lib.llama_vocab_get_text(self._vocab, token).decode(errors="replace") for token in range(self.size)]

    @cached_property
    def unknown(self) -> int:
        """The token of a WordPiece vocabulary for a word that it cannot spell."""
        return int(self.metadata("tokenizer.ggml.unknown_token_id") or 100)  # llama.cpp's default

    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens that the model expects before and after a whole text."""
        # Not by tokenizing an empty text: llama.cpp aborts if a file asks for a token that it does not name.
        opening = [self.bos] if self.bos is not None and (self.adds_bos or self.is_wordpiece) else []
        if self.is_wordpiece:
            return opening, self.separator
        return opening, [self.eos] if self.eos is not None and lib.llama_vocab_get_add_eos(self._vocab) else []

    @property
    def separator(self) -> list[int]:
        """The token that parts two texts, if there is one."""
        tokens = (_present(lib.llama_vocab_sep(self._vocab)), self.eos)
        return [token for token in tokens if token is not None][:1]

    @property
    def doubles_separator(self) -> bool:
        """Whether a second text is opened with a separator, after the one that closes the first, as in RoBERTa."""
        if lib.llama_vocab_type(self._vocab) == lib.LLAMA_VOCAB_TYPE_UGM:
            return self.metadata("tokenizer.ggml.add_sep_token") != "false"  # XLM-R's older files do not say.
        return not self.is_wordpiece and bool(lib.llama_vocab_get_add_sep(self._vocab))

    def chat_template(self, name: str | None = None) -> str | None:
        source = lib.llama_model_chat_template(self._model, name.encode() if name else None)
        return source.decode(errors="replace") if source else None

    @cached_property
    def infill(self) -> tuple[int, int, int] | None:
        """The prefix, suffix and middle tokens, where the model can fill in the middle."""
        vocab = self._vocab
        tokens = (
            lib.llama_vocab_fim_pre(vocab),
            lib.llama_vocab_fim_suf(vocab),
            lib.llama_vocab_fim_mid(vocab),
        )
        return tokens if min(tokens) >= 0 else None

    @cached_property
    def pieces(self) -> list[bytes]:
        """The bytes of every token, with control tokens spelt out."""
        buffer = ctypes.create_string_buffer(16384)
        spell = lib.llama_token_to_piece
        return [
            ctypes.string_at(buffer, max(0, spell(self._vocab, token, buffer, len(buffer), 0, True)))
            for token in range(self.size)
        ]

    @cached_property
    def _attributes(self) -> list[int]:
        return [lib.llama_vocab_get_attr(self._vocab, token) for token in range(self.size)]

    def _having(self, attribute: int) -> frozenset[int]:
        return frozenset(token for token, bits in enumerate(self._attributes) if bits & attribute)

    @cached_property
    def control(self) -> frozenset[int]:
        """Tokens that structure a conversation and are no part of its text."""
        return self._having(lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN)

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        return frozenset(token for token in range(self.size) if lib.llama_vocab_is_eog(self._vocab, token))

    @cached_property
    def suppressed(self) -> list[int]:
        """Tokens that the model's makers say must never be sampled."""
        count = ctypes.c_int32()
        tokens: Any = lib.llama_vocab_get_suppress_tokens(self._vocab, ctypes.pointer(count))
        return list(tokens[: count.value]) if count.value else []

    @cached_property
    def markers(self) -> Markers:
        return Markers({self.spelling(token): token for token in self.control} | self._eager_markers.tokens)

    @cached_property
    def _eager_markers(self) -> Markers:
        """Turn markers that are not flagged as control tokens. llama.cpp reads them in any text."""
        spellings = {self.spelling(token): token for token in self._having(lib.LLAMA_TOKEN_ATTR_USER_DEFINED)}
        return Markers({text: token for text, token in spellings.items() if re.fullmatch(r"<[|｜].+>|<.+[|｜]>", text)})

    def spelling(self, token: int | None) -> str:
        return "" if token is None else self.pieces[token].decode(errors="replace")

    def encode(self, text: str, parse_control: bool = False) -> list[int]:
        """Tokens of `text`, with no BOS. Control tokens are read only on request, and never where escaped."""
        if not parse_control:
            return self._encode_plain(text)
        return [token for run in self.encode_in_runs(text) for token in run]

    def encode_in_runs(self, text: str) -> Iterator[list[int]]:
        """Yield the tokens of `text`, control tokens included, a bounded number at a time."""
        for before, plain, after in self.markers.split(text):
            if before is not None and self._attributes[before] & lib.LLAMA_TOKEN_ATTR_RSTRIP:
                plain = plain.lstrip(" \t\n\r\v\f")
            if after is not None and self._attributes[after] & lib.LLAMA_TOKEN_ATTR_LSTRIP:
                plain = plain.rstrip(" \t\n\r\v\f")
            for piece in self._eager_markers.escape(plain).split(GUARD):
                for index, segment in enumerate(segments(piece)):
                    yield self.encode_inside(segment) if index else self._encode_plain(segment)
            if after is not None:
                yield [after]

    def encode_inside(self, text: str) -> list[int]:
        """Tokens that spell exactly `text`, as in the middle of an answer: no space is put before it."""
        tokens = self._encode_plain(text)
        if b"".join(self.pieces[token] for token in tokens) == text.encode():
            return tokens
        # A SentencePiece tokenizer adds the space at the start alone. This character takes it, and merges with nothing.
        return self._encode_plain("\x02" + text)[len(self._encode_plain("\x02")) :]

    def _encode_plain(self, text: str) -> list[int]:
        pieces = _short_runs(text) if self._splits_by_regex else [text]
        return [token for piece in pieces for token in self._tokenize(piece)]

    def _tokenize(self, text: str) -> list[int]:
        data = text.encode()
        room = len(data) + 4
        while True:
            tokens = (lib.llama_token * room)()
            count = lib.llama_tokenize(self._vocab, data, len(data), tokens, room, False, False)
            if count >= 0:
                return tokens[:count]
            room = -count


def _short_runs(text: str) -> Iterator[str]:
    """Cut inside very long runs of space or of non-space, on which llama.cpp's regexes overflow the stack."""
    start = 0
    for end in range(_RUN, len(text), _RUN):
        if _ONE_RUN.fullmatch(text, end - _RUN, end):
            yield text[start:end]
            start = end
    yield text[start:]


def _present(token: int) -> int | None:
    return token if token >= 0 else None
