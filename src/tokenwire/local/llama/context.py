"""The contexts that run batches through a model."""

from collections.abc import Sequence
from ctypes import POINTER, c_float, c_int32
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokenwire.local.batch import MAX_BATCH_TOKENS, Feed, State, cache_cells
from tokenwire.local.images.tokens import EncodedTile
from tokenwire.local.llama import native as lib
from tokenwire.local.llama.devices import thread_pool
from tokenwire.local.llama.library import BackendFailed, EngineError, last_error
from tokenwire.local.llama.model import Model

Logits = NDArray[np.float32]

# Other statuses mean a bad batch or too little memory for this one. After this one, Metal refuses all work.
_COMPUTE_FAILED = -3
_CACHE_TYPES = {"f16": lib.GGML_TYPE_F16, "q8_0": lib.GGML_TYPE_Q8_0}


def _pointer(state: State) -> int:
    return np.frombuffer(state, np.uint8).ctypes.data


def _flags(partial: bool) -> int:
    return lib.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if partial else 0


class _Batched:
    """A llama.cpp context, and the batch that feeds it."""

    def __init__(self, model: Model, params: Any, threads: int) -> None:
        params.n_threads = params.n_threads_batch = threads
        params.no_perf = True
        self._context: Any = lib.llama_init_from_model(model.handle, params)
        if not self._context:
            raise EngineError(last_error())
        lib.llama_attach_threadpool(self._context, thread_pool(threads), None)
        self._memory: Any = lib.llama_get_memory(self._context)
        self._batch: Any = lib.llama_batch_init(params.n_batch, 0, 1)
        for row in range(params.n_batch):
            self._batch.n_seq_id[row] = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lib.llama_batch_free(self._batch)
        lib.llama_free(self._context)

    def _run(
        self, feeds: Sequence[Feed], vectors: NDArray[np.float32] | None = None, axes: NDArray[np.int32] | None = None
    ) -> None:
        """Decode. `vectors` has a contiguous row for each token, which the model reads in place of its own.

        With them, `axes` may give the positions: a contiguous row for each of the model's axes.
        """
        batch = self._batch
        tokens, positions, slots, outputs = batch.token, batch.pos, batch.seq_id, batch.logits
        row = 0
        for feed in feeds:
            first_output = feed.end - feed.lag - feed.outputs
            for position, token in enumerate(feed.tokens, feed.position - feed.lag):
                tokens[row], positions[row], slots[row][0] = token, position, feed.slot
                outputs[row] = position >= first_output
                row += 1
        batch.n_tokens = row
        if vectors is not None:
            batch = type(batch).from_buffer_copy(batch)
            batch.token, batch.embd = None, vectors.ctypes.data_as(POINTER(c_float))
            if axes is not None:
                batch.pos = axes.ctypes.data_as(POINTER(c_int32))
        if status := lib.llama_decode(self._context, batch):
            error = BackendFailed if status == _COMPUTE_FAILED else EngineError
            raise error(f"decoding failed with status {status}: {last_error()}")


class EmbeddingContext(_Batched):
    """Embeds one input of up to `context` tokens, or up to `slots` that hold `MAX_BATCH_TOKENS` together."""

    def __init__(self, model: Model, *, context: int, slots: int, threads: int) -> None:
        params = lib.llama_context_default_params()
        params.embeddings = params.kv_unified = True
        params.pooling_type = model.pooling_type
        params.n_seq_max = slots
        params.n_ctx = max(context, MAX_BATCH_TOKENS)
        # llama.cpp pools within one pass. Only a causal model's last token can be reached in several small ones.
        in_steps = model.causal and model.pooling in ("last token", "rank")
        self._step: int = MAX_BATCH_TOKENS if in_steps else params.n_ctx
        params.n_batch = params.n_ubatch = self._step
        super().__init__(model, params, threads)
        if in_steps and not self._memory:
            raise EngineError("its file says that it is causal, and its architecture is not")
        self._dimensions = model.dimensions

    def embed(self, inputs: list[list[int]], vectors: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
        """A pooled row for each input. `vectors` stand in for all their tokens, in a model that takes one pass."""
        if self._memory:
            lib.llama_memory_clear(self._memory, False)
        for start in range(0, max(map(len, inputs)), self._step):
            parts = [tokens[start : start + self._step] for tokens in inputs]
            self._run([Feed(slot, start, part, len(part)) for slot, part in enumerate(parts)], vectors)
        rows = [lib.llama_get_embeddings_seq(self._context, slot) for slot in range(len(inputs))]
        if not all(rows):
            raise EngineError("the model gave no pooled vector")
        return np.stack([np.ctypeslib.as_array(row, (self._dimensions,)) for row in rows])


class Context(_Batched):
    """Attention memory for `slots` sequences, and the batch that advances them together."""

    def __init__(self, model: Model, *, context: int, slots: int, threads: int, cache_type: str = "f16") -> None:
        params = lib.llama_context_default_params()
        params.type_k = params.type_v = _CACHE_TYPES[cache_type]
        params.n_ctx = cache_cells(context) * slots  # Each sequence gets an equal share.
        params.n_seq_max = slots
        params.n_batch = params.n_ubatch = MAX_BATCH_TOKENS
        # A shared cache would make a request's output depend on its neighbours.
        params.kv_unified = False
        params.swa_full = False  # Checkpoints stand in for what a sliding window has left behind.
        super().__init__(model, params, threads)
        self._needs_checkpoints = model.needs_checkpoints
        self._vocabulary_size = model.vocabulary_size

    def decode(self, feeds: Sequence[Feed]) -> list[Logits]:
        """For each feed, its rows of logits. They are views, valid until the next call."""
        # A batch holds tokens or embeddings. Text goes last, since only the last batch's logits are kept.
        for feed in feeds:
            if feed.embeddings:
                self._run_tile(feed, feed.embeddings)
        if text := [feed for feed in feeds if not feed.embeddings]:
            self._run(text)
        shape = (sum(feed.outputs for feed in feeds), self._vocabulary_size)
        rows: Logits = np.empty(shape, np.float32) if not shape[0] else self._logits(shape)
        views, start = [], 0
        for feed in feeds:
            views.append(rows[start : start + feed.outputs])
            start += feed.outputs
        return views

    def _run_tile(self, feed: Feed, cells: EncodedTile) -> None:
        axes = np.ascontiguousarray(cells.offsets + cells.moves * (feed.position - feed.lag), np.int32)
        lib.llama_set_causal_attn(self._context, cells.causal)
        try:
            self._run([feed], cells.rows, axes)
        finally:
            lib.llama_set_causal_attn(self._context, True)

    def _logits(self, shape: tuple[int, int]) -> Logits:
        return np.ctypeslib.as_array(lib.llama_get_logits(self._context), shape)

    def trim(self, slot: int, keep: int) -> int:
        """Forget all but the first `keep` positions. Returns how many are left: `keep`, or none."""
        memory = self._memory
        if (
            keep
            and lib.llama_memory_seq_rm(memory, slot, keep, -1)
            and lib.llama_memory_seq_pos_max(memory, slot) == keep - 1
            and (self._needs_checkpoints or lib.llama_memory_seq_pos_min(memory, slot) == 0)
        ):
            return keep
        lib.llama_memory_seq_rm(memory, slot, -1, -1)
        return 0

    def state_bytes(self, slot: int, *, partial: bool = False) -> int:
        return int(lib.llama_state_seq_get_size_ext(self._context, slot, _flags(partial)))

    def save(self, slot: int, *, partial: bool = False) -> State:
        state = np.empty(self.state_bytes(slot, partial=partial), np.uint8).data
        written = lib.llama_state_seq_get_data_ext(self._context, _pointer(state), len(state), slot, _flags(partial))
        if written != len(state):
            raise EngineError(f"saving a slot's state failed: {last_error()}")
        return state

    def restore(self, slot: int, state: State, *, partial: bool = False) -> bool:
        """Put a saved state in a slot. `seq_cp` would copy a slot's whole buffer, and not only the tokens in use."""
        if not partial:
            self.trim(slot, 0)
        return bool(lib.llama_state_seq_set_data_ext(self._context, _pointer(state), len(state), slot, _flags(partial)))
