"""The one module that calls llama.cpp: vocabularies, weights and a batched context."""

import ctypes
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import llama_cpp as lib
import numpy as np
from numpy.typing import NDArray

from tokenwire.core.errors import SetupError
from tokenwire.local.batch import MAX_BATCH_TOKENS, Feed
from tokenwire.local.markers import GUARD, Markers

Logits = NDArray[np.float32]

_RUN = 2048
_ONE_RUN = re.compile(r"\s+|\S+")
_ERROR_LEVEL = 4
_POOLINGS = {
    lib.LLAMA_POOLING_TYPE_MEAN: "mean",
    lib.LLAMA_POOLING_TYPE_CLS: "first token",
    lib.LLAMA_POOLING_TYPE_LAST: "last token",
}
_errors: deque[str] = deque(maxlen=8)


@lib.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace"))


lib.llama_log_set(_keep_errors, ctypes.c_void_p())


def _cause() -> str:
    """The first error logged since the last call, which is the most specific one."""
    cause = " ".join(_errors[0].split(": ", 1)[-1].split()) if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return cause


class EngineError(Exception):
    """llama.cpp refused a call."""


def has_gpu() -> bool:
    return bool(lib.llama_supports_gpu_offload())


def _load(path: Path, params: Any) -> Any:
    lib.llama_backend_init()
    model = lib.llama_model_load_from_file(os.fsencode(path), params)
    if not model:
        raise SetupError(f"Cannot load {path}: {_cause()}")
    return model


def _metadata(model: Any, key: str) -> str:
    buffer = ctypes.create_string_buffer(256)
    lib.llama_model_meta_val_str(model, key.encode(), buffer, len(buffer))
    return buffer.value.decode(errors="replace")


class Vocabulary:
    """A model's tokenizer and chat template, without its weights."""

    def __init__(self, path: Path) -> None:
        params = lib.llama_model_default_params()
        params.vocab_only = True
        no_devices = (ctypes.c_void_p * 1)()  # Keeps this process from opening a GPU context.
        params.devices = ctypes.addressof(no_devices)
        self._model = _load(path, params)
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
        return _metadata(self._model, key)

    def entries(self) -> list[str]:
        """Every token as the file spells it."""
        return [lib.llama_vocab_get_text(self._vocab, token).decode(errors="replace") for token in range(self.size)]

    @cached_property
    def unknown(self) -> int:
        """The token of a WordPiece vocabulary for a word that it cannot spell."""
        return int(self.metadata("tokenizer.ggml.unknown_token_id") or 100)  # llama.cpp's default

    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens that the model expects before and after a whole text."""
        tokens = self._tokenize("", framed=True)
        opening = int(self.adds_bos or self.is_wordpiece)
        return tokens[:opening], tokens[opening:]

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
        tokens: list[int] = []
        for before, plain, after in self.markers.split(text):
            if before is not None and self._attributes[before] & lib.LLAMA_TOKEN_ATTR_RSTRIP:
                plain = plain.lstrip(" \t\n\r\v\f")
            if after is not None and self._attributes[after] & lib.LLAMA_TOKEN_ATTR_LSTRIP:
                plain = plain.rstrip(" \t\n\r\v\f")
            for piece in self._eager_markers.escape(plain).split(GUARD):
                tokens += self._encode_plain(piece)
            if after is not None:
                tokens.append(after)
        return tokens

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

    def _tokenize(self, text: str, framed: bool = False) -> list[int]:
        data = text.encode()
        room = len(data) + 4
        while True:
            tokens = (lib.llama_token * room)()
            count = lib.llama_tokenize(self._vocab, data, len(data), tokens, room, framed, False)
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


class Model:
    """Loaded weights."""

    def __init__(self, path: Path, gpu_layers: int) -> None:
        params = lib.llama_model_default_params()
        params.n_gpu_layers = gpu_layers
        self.handle = model = _load(path, params)
        self.vocabulary_size: int = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
        self.trained_context: int = lib.llama_model_n_ctx_train(model)
        self.weight_bytes: int = lib.llama_model_size(model)
        # A recurrent state cannot be wound back to an earlier token.
        self.can_trim = not (lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model))
        self.dimensions: int = lib.llama_model_n_embd_out(model)
        architecture = _metadata(model, "general.architecture")
        encodes, decodes = lib.llama_model_has_encoder(model), lib.llama_model_has_decoder(model)
        self.causal = not encodes and _metadata(model, f"{architecture}.attention.causal") != "false"
        usable = encodes != decodes and not lib.llama_model_is_diffusion(model)
        stated = int(_metadata(model, f"{architecture}.pooling_type") or 0)
        self.generates = bool(usable and self.causal and stated <= 0)
        # An encoder that states no pooling gets the mean, as in sentence-transformers.
        self.pooling_type: int = stated if stated > 0 else lib.LLAMA_POOLING_TYPE_MEAN
        self.pooling = _POOLINGS.get(self.pooling_type) if usable and not self.generates else None
        """How an embedding model makes one vector of a text. Other models have none."""


def _pointer(state: NDArray[np.uint8]) -> Any:
    return state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))


class _Batched:
    """A llama.cpp context, and the batch that feeds it."""

    def __init__(self, model: Model, params: Any, threads: int) -> None:
        params.n_threads = params.n_threads_batch = threads
        params.no_perf = True
        self._context: Any = lib.llama_init_from_model(model.handle, params)
        if not self._context:
            raise EngineError(_cause())
        self._memory: Any = lib.llama_get_memory(self._context)
        self._batch: Any = lib.llama_batch_init(params.n_batch, 0, 1)
        for row in range(params.n_batch):
            self._batch.n_seq_id[row] = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lib.llama_batch_free(self._batch)
        lib.llama_free(self._context)

    def _run(self, feeds: Sequence[Feed]) -> None:
        batch = self._batch
        tokens, positions, slots, outputs = batch.token, batch.pos, batch.seq_id, batch.logits
        row = 0
        for feed in feeds:
            first_output = feed.position + len(feed.tokens) - feed.outputs
            for position, token in enumerate(feed.tokens, feed.position):
                tokens[row], positions[row], slots[row][0] = token, position, feed.slot
                outputs[row] = position >= first_output
                row += 1
        batch.n_tokens = row
        if status := lib.llama_decode(self._context, batch):
            raise EngineError(f"decoding failed with status {status}: {_cause()}")


class EmbeddingContext(_Batched):
    """Embeds one input of up to `context` tokens, or up to `slots` that hold `MAX_BATCH_TOKENS` together."""

    def __init__(self, model: Model, *, context: int, slots: int, threads: int) -> None:
        params = lib.llama_context_default_params()
        params.embeddings = params.kv_unified = True
        params.pooling_type = model.pooling_type
        params.n_seq_max = slots
        params.n_ctx = max(context, MAX_BATCH_TOKENS)
        # llama.cpp pools within one pass. Only a causal model's last token can be reached in several small ones.
        in_steps = model.causal and model.pooling_type == lib.LLAMA_POOLING_TYPE_LAST
        self._step: int = MAX_BATCH_TOKENS if in_steps else params.n_ctx
        params.n_batch = params.n_ubatch = self._step
        super().__init__(model, params, threads)
        if in_steps and not self._memory:
            raise EngineError("its file says that it is causal, and its architecture is not")
        self._dimensions = model.dimensions

    def embed(self, inputs: list[list[int]]) -> NDArray[np.float32]:
        if self._memory:
            lib.llama_memory_clear(self._memory, False)
        for start in range(0, max(map(len, inputs)), self._step):
            parts = [tokens[start : start + self._step] for tokens in inputs]
            self._run([Feed(slot, start, part, len(part)) for slot, part in enumerate(parts)])
        rows = [lib.llama_get_embeddings_seq(self._context, slot) for slot in range(len(inputs))]
        if not all(rows):
            raise EngineError("the model gave no pooled vector")
        return np.stack([np.ctypeslib.as_array(row, (self._dimensions,)) for row in rows])


class Context(_Batched):
    """Attention memory for `slots` sequences, and the batch that advances them together."""

    def __init__(self, model: Model, *, context: int, slots: int, threads: int) -> None:
        params = lib.llama_context_default_params()
        # llama.cpp gives each sequence an equal share, in steps of 256.
        params.n_ctx = -(-context // 256) * 256 * slots
        params.n_seq_max = slots
        params.n_batch = params.n_ubatch = MAX_BATCH_TOKENS
        # A shared cache would make a request's output depend on its neighbours.
        params.kv_unified = False
        params.swa_full = True  # Keeps old positions, so that sliding-window models reuse prefixes too.
        super().__init__(model, params, threads)
        self.can_trim = model.can_trim
        self._vocabulary_size = model.vocabulary_size

    def decode(self, feeds: Sequence[Feed]) -> list[Logits]:
        """For each feed, its rows of logits. They are views, valid until the next call."""
        self._run(feeds)
        shape = (sum(feed.outputs for feed in feeds), self._vocabulary_size)
        rows: Logits = np.empty(shape, np.float32) if not shape[0] else self._logits(shape)
        views, start = [], 0
        for feed in feeds:
            views.append(rows[start : start + feed.outputs])
            start += feed.outputs
        return views

    def _logits(self, shape: tuple[int, int]) -> Logits:
        return np.ctypeslib.as_array(lib.llama_get_logits(self._context), shape)

    def trim(self, slot: int, keep: int) -> int:
        """Forget all but the first `keep` tokens. Returns how many are left: `keep`, or none."""
        memory = self._memory
        if (
            keep
            and lib.llama_memory_seq_rm(memory, slot, keep, -1)
            and lib.llama_memory_seq_pos_max(memory, slot) == keep - 1
            and (not self.can_trim or lib.llama_memory_seq_pos_min(memory, slot) == 0)
        ):
            return keep
        lib.llama_memory_seq_rm(memory, slot, -1, -1)
        return 0

    def copy(self, source: int, target: int) -> None:
        # `seq_cp` copies a slot's whole buffer; a saved state holds only the tokens in use.
        self._restore(target, self._save(source))

    def swap(self, first: int, second: int) -> None:
        state = self._save(first)
        self.copy(second, first)
        self._restore(second, state)

    def state_bytes(self, slot: int) -> int:
        return int(lib.llama_state_seq_get_size(self._context, slot))

    def _save(self, slot: int) -> NDArray[np.uint8]:
        state = np.empty(self.state_bytes(slot), np.uint8)
        lib.llama_state_seq_get_data(self._context, _pointer(state), len(state), slot)
        return state

    def _restore(self, slot: int, state: NDArray[np.uint8]) -> None:
        self.trim(slot, 0)
        if not lib.llama_state_seq_set_data(self._context, _pointer(state), len(state), slot):
            raise EngineError(f"copying a cached prompt failed: {_cause()}")
