"""Exporting BERT's tokenizer as GGUF metadata."""

from pathlib import Path
from typing import Any

import msgspec
from gguf import GGUFWriter, TokenType

from tokenwire.local.llama import Vocabulary
from tokenwire.local.store.convert.checkpoint import Checkpoint
from tokenwire.local.store.convert.probes import LEADING_SPACE_TEXTS, TEXTS, own_tokenizer
from tokenwire.local.store.convert.tokenizer import AddedToken, TokenId
from tokenwire.local.wordpiece import WordPiece, gguf_spelling

_SAMPLED_WORDS = 2000


class _Model(msgspec.Struct):
    type: str = "WordPiece"
    vocab: dict[str, TokenId] | list[Any] = {}
    unk_token: str = "[UNK]"


class _Normalizer(msgspec.Struct):
    lowercase: bool = False
    strip_accents: bool | None = None


class _TokenizerFile(msgspec.Struct):
    model: _Model
    added_tokens: list[AddedToken] = []
    normalizer: _Normalizer | None = None


class _Settings(msgspec.Struct):
    do_lower_case: bool = False


class WordPieceExport:
    def __init__(self, checkpoint: Checkpoint, vocab_size: int) -> None:
        file = checkpoint.json("tokenizer.json", _TokenizerFile)
        model = file.model
        if model.type != "WordPiece" or not isinstance(model.vocab, dict):
            raise checkpoint.unsupported(f"its tokenizer is {model.type!r}, not WordPiece")
        self._normalizer = file.normalizer or _Normalizer()
        settings = checkpoint.json("sentence_bert_config.json", _Settings, optional=True)
        if settings.do_lower_case and not self._normalizer.lowercase:
            raise checkpoint.unsupported("it lowers the case of a text outside its tokenizer")
        self._own = own_tokenizer(checkpoint)
        self._frame = self._own.encode("").ids
        if len(self._frame) != 2 or model.unk_token not in model.vocab:
            raise checkpoint.unsupported("its tokenizer lacks an opening, a closing or an unknown token")
        self._unknown = model.vocab[model.unk_token]

        self._added = [token.content for token in file.added_tokens]
        self._texts = {id_: text for text, id_ in model.vocab.items()} | {t.id: t.content for t in file.added_tokens}
        if max(self._texts) >= vocab_size:
            raise checkpoint.unsupported(f"its tokenizer has more tokens than the model's {vocab_size}")
        self._control = {token.id for token in file.added_tokens if token.special} | {self._unknown}
        self._tokens = [self._spelling(id_) for id_ in range(vocab_size)]
        if len(set(self._tokens)) != vocab_size:  # llama.cpp aborts on a repeated token.
            raise checkpoint.damaged("tokenizer.json", "two ids have the same token")

    def _spelling(self, id_: int) -> str:
        text = self._texts.get(id_, f"[unused row {id_}]")
        return text if id_ in self._control else gguf_spelling(text)

    def write_metadata(self, writer: GGUFWriter) -> None:
        writer.add_tokenizer_model("bert")
        writer.add_token_list(self._tokens)
        writer.add_token_types(
            [TokenType.CONTROL if id_ in self._control else TokenType.NORMAL for id_ in range(len(self._tokens))]
        )
        writer.add_bos_token_id(self._frame[0])
        writer.add_sep_token_id(self._frame[1])
        writer.add_unk_token_id(self._unknown)
        lowercase, strip_accents = self._normalizer.lowercase, self._normalizer.strip_accents
        writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowercase)
        writer.add_bool(
            "tokenizer.ggml.normalizer.strip_accents", lowercase if strip_accents is None else strip_accents
        )

    def mismatches(self, gguf: Path) -> list[str]:
        """The probes that a server with this file would tokenize unlike the model's own tokenizer."""
        words = list(self._texts.values())
        own_words = " ".join(words[:: max(1, len(words) // _SAMPLED_WORDS)]).replace(" ##", "")
        added = [f"a{token}b" for token in self._added]
        texts = [*TEXTS, *LEADING_SPACE_TEXTS, own_words, *added, "a" * 100, "a" * 101, "a\u200bb\x00c"]
        with Vocabulary(gguf) as vocabulary:
            served, (opening, closing) = WordPiece(vocabulary), vocabulary.frame()
        return [text for text in texts if opening + served.encode(text) + closing != self._own.encode(text).ids]
