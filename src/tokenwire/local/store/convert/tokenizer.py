"""Exporting tokenizer.json, the special tokens and the chat template as GGUF metadata."""

import json
from typing import Annotated, Any

import msgspec
from gguf import GGUFWriter, TokenType

from tokenwire.local.store.convert.checkpoint import Checkpoint
from tokenwire.local.store.progress import note

TokenId = Annotated[int, msgspec.Meta(ge=0)]

_PROCESSOR_FILES = ("chat_template.json", "processor_config.json")
_SPACE_MARK = "▁"
_BYTE_TOKENS = frozenset(f"<0x{byte:02X}>" for byte in range(256))
# llama.cpp's names for ways to split text before byte-level BPE, each with a piece of tokenizer.json
# that suggests it. The hint only orders the attempts: comparing token ids decides.
_SPLITTERS = {
    "smollm": '"Digits"',
    "gpt-4o": "{Lm}",
    "tekken": "{Lm}",
    "deepseek-v3": "{P}\\\\p{S}",
    "llama-bpe": "{1,3}",
    "dbrx": "{1,3}",
    "qwen2": "{L}+|\\\\p{N}|",
    "falcon": '"Punctuation"',
    "deepseek-coder": "s?\\\\p{L}+",
    "deepseek-llm": "s+$",
    "gpt-2": '"ByteLevel"',
}


class AddedToken(msgspec.Struct):
    id: TokenId
    content: str
    special: bool = False


class _Model(msgspec.Struct):
    type: str = "BPE"
    vocab: dict[str, TokenId] | list[Any] = {}
    merges: list[str | tuple[str, str]] = []
    unk_token: str | None = None
    byte_fallback: bool = False
    ignore_merges: bool = False


class _TokenizerFile(msgspec.Struct):
    model: _Model
    added_tokens: list[AddedToken] = []
    normalizer: Any = None
    pre_tokenizer: Any = None


class _TokenName(msgspec.Struct):
    content: str


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


class _Template(msgspec.Struct):
    chat_template: str | list[_NamedTemplate] | None = None


class _Settings(_Template):
    bos_token: str | _TokenName | None = None
    eos_token: str | _TokenName | None = None
    add_bos_token: bool | None = None


class _SpecialIds(msgspec.Struct):
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None

    @property
    def ends(self) -> list[int | None]:
        return [*self.eos_token_id] if isinstance(self.eos_token_id, list) else [self.eos_token_id]


class TokenizerExport:
    """A BPE tokenizer, either byte-level (GPT-2's kind) or with byte fallback (SentencePiece's)."""

    def __init__(self, checkpoint: Checkpoint, vocab_size: int) -> None:
        file = checkpoint.json("tokenizer.json", _TokenizerFile)
        self._model = model = file.model
        if model.type != "BPE" or not isinstance(model.vocab, dict):
            raise checkpoint.unsupported(f"its tokenizer is {model.type!r}, not BPE")
        self._steps = json.dumps([file.normalizer, file.pre_tokenizer])
        self.byte_level = '"ByteLevel"' in self._steps
        if not self.byte_level and not (model.byte_fallback and model.vocab.keys() >= _BYTE_TOKENS):
            raise checkpoint.unsupported("its tokenizer is neither byte-level nor has byte fallback")

        self._added = {token.id: token for token in file.added_tokens}
        self._texts = {id_: text for text, id_ in model.vocab.items()}
        self._texts |= {id_: token.content for id_, token in self._added.items()}
        self._ids = {text: id_ for id_, text in self._texts.items()}
        self._size = vocab_size
        if max(self._texts, default=0) >= vocab_size:
            raise checkpoint.unsupported(f"its tokenizer has more tokens than the model's {vocab_size}")
        # llama.cpp aborts on a repeated token.
        self._tokens = [self._spelling(id_) for id_ in range(vocab_size)]
        if len(set(self._tokens)) != vocab_size:
            raise checkpoint.damaged("tokenizer.json", "two ids have the same token")

        self._merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model.merges]
        if not self._merges:
            raise checkpoint.damaged("tokenizer.json", "it has no merges")
        self._settings = checkpoint.json("tokenizer_config.json", _Settings, optional=True)
        self._template = _chat_template(checkpoint, self._settings)
        self._bos, self._ends = self._special_ids(checkpoint)

    @property
    def added_tokens(self) -> list[str]:
        return [token.content for token in self._added.values()]

    @property
    def ordinary_ids(self) -> list[int]:
        return sorted(self._texts.keys() - self._added.keys())

    def splitters(self) -> list[str]:
        """The pre-tokenizers worth trying, likeliest first."""
        if not self.byte_level:
            return ["default"]
        names = sorted(_SPLITTERS, key=lambda name: _SPLITTERS[name] not in self._steps)
        # These two split alike, and differ only in taking a whole word from the vocabulary unmerged.
        names.remove("dbrx" if self._model.ignore_merges else "llama-bpe")
        return names

    def write_metadata(self, writer: GGUFWriter, splitter: str, prefix_ids: list[int]) -> None:
        """`prefix_ids` is what tokenizer.json itself puts before a text."""
        writer.add_tokenizer_model("gpt2" if self.byte_level else "llama")
        writer.add_tokenizer_pre(splitter)
        writer.add_token_list(self._tokens)
        writer.add_token_types([self._token_type(id_) for id_ in range(self._size)])
        if self.byte_level:
            writer.add_token_merges(self._merges)
        else:
            writer.add_token_scores(self._scores())
            writer.add_add_space_prefix(self._adds_space_prefix())

        bos = prefix_ids[0] if prefix_ids else self._bos
        stated = self._settings.add_bos_token
        writer.add_add_bos_token(bos is not None and (bool(prefix_ids) if stated is None else stated))
        writer.add_add_eos_token(False)
        if bos is not None:
            writer.add_bos_token_id(bos)
        if (unknown := self._id_of(self._model.unk_token)) is not None:
            writer.add_unk_token_id(unknown)
        end_keys = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for add_key, id_ in zip(end_keys, self._ends, strict=False):
            add_key(id_)
        if self._template:
            writer.add_chat_template(self._template)

    def _special_ids(self, checkpoint: Checkpoint) -> tuple[int | None, list[int]]:
        config = checkpoint.json("config.json", _SpecialIds)
        generation = checkpoint.json("generation_config.json", _SpecialIds, optional=True)
        starts = self._known(self._id_of(self._settings.bos_token), generation.bos_token_id, config.bos_token_id)
        # The tokenizer's own comes first, because it is what a chat template means by eos_token.
        ends = self._known(self._id_of(self._settings.eos_token), *generation.ends, *config.ends)
        if not ends:
            raise checkpoint.unsupported("it names no end-of-sequence token")
        if extra := ", ".join(self._texts[id_] for id_ in ends[3:]):
            note(f"GGUF holds three end tokens, so these may not end an answer: {extra}")
        return (starts[0] if starts else None), ends

    def _known(self, *ids: int | None) -> list[int]:
        return [id_ for id_ in dict.fromkeys(ids) if id_ is not None and id_ in self._texts]

    def _id_of(self, token: str | _TokenName | None) -> int | None:
        if token is None:
            return None
        return self._ids.get(token if isinstance(token, str) else token.content)

    def _spelling(self, id_: int) -> str:
        return self._texts.get(id_, f"<|unused row {id_}|>")

    def _token_type(self, id_: int) -> TokenType:
        text = self._texts.get(id_)
        if text is None:
            return TokenType.UNUSED
        if not self.byte_level and text in _BYTE_TOKENS:
            return TokenType.BYTE
        if added := self._added.get(id_):
            return TokenType.CONTROL if added.special else TokenType.USER_DEFINED
        return TokenType.NORMAL

    def _scores(self) -> list[float]:
        """llama.cpp joins the pair whose result scores highest, so an earlier merge must score higher."""
        ranks: dict[str, int] = {}
        for rank, merge in enumerate(self._merges):
            ranks.setdefault(merge.replace(" ", "", 1), rank)
        return [-float(ranks.get(token, len(self._merges))) for token in self._tokens]

    def _adds_space_prefix(self) -> bool:
        if '"Metaspace"' in self._steps:
            return '"never"' not in self._steps and '"add_prefix_space": false' not in self._steps
        return f'"prepend": {json.dumps(_SPACE_MARK)}' in self._steps


def _chat_template(checkpoint: Checkpoint, settings: _Settings) -> str | list[dict[str, str]] | None:
    if checkpoint.has("chat_template.jinja"):
        return checkpoint.text("chat_template.jinja")
    # Where a model has a processor, transformers takes the processor's template and not the tokenizer's.
    stated = (checkpoint.json(file, _Template, optional=True).chat_template for file in _PROCESSOR_FILES)
    template = next(filter(None, stated), settings.chat_template)
    if isinstance(template, list):
        return [{"name": each.name, "template": each.template} for each in template]
    return template
