"""Comparing llama.cpp's tokens with the model's own, since a wrong tokenizer fails silently."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tokenwire.local.llama import Vocabulary
from tokenwire.local.store.convert.checkpoint import Checkpoint
from tokenwire.local.store.convert.tokenizer import TokenizerExport

TEXTS = (
    "Hello, world! The quick brown fox jumps over the lazy dog.",
    "I'm sure they've said it's what we'd do; DON'T SAY I'LL GO, O'Brien.",
    "1 22 333 4444 55555 1234567890 3.14159 1,000,000 2024-02-29 x86_64 v2.10.3",
    "a  b   c    d\te\t\tf \n g\n\nh\n\n\ni\r\nj  \n  k   ",
    "def parseHTTPResponse(self, *args):\n    return {'a': [1, 2]}  # ok?!\n\n\tx += y**2 // 3;\n}\n",
    'See https://example.com/a_b?q=1&r=%20#top, (me@example.com) or "$5"... -- <b>now</b>.\n\nNext',
    "naïve café Straße déjà señor İstanbul Łódź Việt “quoted” — dash…",
    "Привет, мир! Γειά σου κόσμε. مرحبا بالعالم ١٢٣ שלום नमस्ते दुनिया สวัสดี",
    "你好，世界。こんにちは、カタカナ！안녕하세요 123个abc",
    "🙂 🦙🦙 👩‍👩‍👧 🇫🇷 ✓ ½ x² ∑ €9",
)
LEADING_SPACE_TEXTS = (" leading space", "   indented\n", "\n\nafter blank lines", " ")
_SAMPLED_TOKENS = 2000
_SAMPLED_ADDED_TOKENS = 16


def own_tokenizer(checkpoint: Checkpoint) -> Any:
    try:
        tokenizer = Tokenizer.from_str(checkpoint.text("tokenizer.json"))
        tokenizer.padding = None
        tokenizer.truncation = None
        return tokenizer.compile()
    except ValueError as error:
        raise checkpoint.damaged("tokenizer.json", error) from error


class Probes:
    """Varied texts, with the ids that the model's own tokenizer gives them."""

    def __init__(self, checkpoint: Checkpoint, export: TokenizerExport) -> None:
        own = own_tokenizer(checkpoint)

        def encode(texts: list[str]) -> dict[str, list[int]]:
            return {text: own.encode(text, add_special_tokens=False).ids for text in texts}

        # Fixed texts may miss what sets this vocabulary apart, so its own words are probes too.
        ids = export.ordinary_ids
        words = (own.decode([id_]) for id_ in ids[:: max(1, len(ids) // _SAMPLED_TOKENS)])
        own_words = "So" + "".join(word for word in words if word.isascii() and word.isprintable())
        added = export.added_tokens[:_SAMPLED_ADDED_TOKENS]
        turns = [f"{token}user\nHi there{token}\n" for token in added]
        self._exact = encode([*TEXTS, own_words, *added])

        # SentencePiece puts a space before every stretch of text, and so does llama.cpp. Many
        # tokenizer.json files made from such a model put it only at the start, and never double it.
        self._space_sensitive = encode([*LEADING_SPACE_TEXTS, *turns])
        if export.byte_level:
            self._exact |= self._space_sensitive

        plain, framed = own.encode("a", add_special_tokens=False).ids, own.encode("a").ids
        self.prefix_ids = framed[: framed.index(plain[0])] if plain else []

    def compare(self, gguf: Path) -> tuple[list[str], bool]:
        """The texts that must match and do not, and whether leading spaces are treated alike."""
        with Vocabulary(gguf) as vocabulary:

            def mismatches(cases: dict[str, list[int]]) -> list[str]:
                return [text for text, ids in cases.items() if vocabulary.encode(text, parse_control=True) != ids]

            return mismatches(self._exact), not mismatches(self._space_sensitive)
