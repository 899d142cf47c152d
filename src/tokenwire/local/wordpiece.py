"""BERT's tokenizer, rebuilt from a GGUF's vocabulary.

llama.cpp's own differs from the one that these models were trained with. It keeps only the first letter of each
Hangul syllable, drops the vowel signs of Indic scripts, and spells out words of over 100 characters.
"""

import json
from collections.abc import Iterator

from tokenizers import Tokenizer

from tokenwire.local.llama import Vocabulary
from tokenwire.local.segments import segments

# BERT marks the pieces that continue a word, and GGUF those that start one.
_CONTINUES, _STARTS = "##", "▁"


def gguf_spelling(piece: str) -> str:
    return piece.removeprefix(_CONTINUES) if piece.startswith(_CONTINUES) and piece != _CONTINUES else _STARTS + piece


def _bert_spelling(piece: str) -> str:
    return piece.removeprefix(_STARTS) if piece.startswith(_STARTS) and piece != _STARTS else _CONTINUES + piece


class WordPiece:
    def __init__(self, vocabulary: Vocabulary) -> None:
        whole = vocabulary.control | {vocabulary.unknown}
        pieces = [text if token in whole else _bert_spelling(text) for token, text in enumerate(vocabulary.entries())]
        lowercase = vocabulary.metadata("tokenizer.ggml.normalizer.lowercase") != "false"
        accents = vocabulary.metadata("tokenizer.ggml.normalizer.strip_accents")
        exactly = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
        description = {
            "version": "1.0",
            "added_tokens": [{"id": token, "content": pieces[token], **exactly} for token in sorted(whole)],
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": True,
                "lowercase": lowercase,
                "strip_accents": accents == "true" if accents else lowercase,
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {
                "type": "WordPiece",
                "unk_token": pieces[vocabulary.unknown],
                "continuing_subword_prefix": _CONTINUES,
                "max_input_chars_per_word": 100,
                "vocab": {piece: token for token, piece in enumerate(pieces)},
            },
        }
        self._with_control = Tokenizer.from_str(json.dumps(description)).compile()
        self._plain = Tokenizer.from_str(json.dumps(description | {"added_tokens": []})).compile()

    def encode(self, text: str) -> list[int]:
        return [token for run in self.encode_in_runs(text, True) for token in run]

    def encode_in_runs(self, text: str, parse_control: bool) -> Iterator[list[int]]:
        tokenizer = self._with_control if parse_control else self._plain
        return (tokenizer.encode(segment, add_special_tokens=False).ids for segment in segments(text))
