"""A model's weights."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from tokenwire.core.errors import SetupError
from tokenwire.local.llama import native as lib
from tokenwire.local.llama.library import last_error, load_file, read_metadata
from tokenwire.local.llama.structs import GgufParams
from tokenwire.local.store.gguf_files import part_paths

_POOLINGS = {
    lib.LLAMA_POOLING_TYPE_MEAN: "mean",
    lib.LLAMA_POOLING_TYPE_CLS: "first token",
    lib.LLAMA_POOLING_TYPE_LAST: "last token",
    lib.LLAMA_POOLING_TYPE_RANK: "rank",
}


def tensor_sizes(parts: Iterable[Path]) -> dict[str, int]:
    """The bytes of each tensor in a model's files, from their headers alone."""
    sizes = {}
    for part in parts:
        if not (header := lib.gguf_init_from_file(os.fsencode(part), GgufParams(no_alloc=True))):
            raise SetupError(f"Cannot load {part}: {last_error()}")
        for index in range(lib.gguf_get_n_tensors(header)):
            name = lib.gguf_get_tensor_name(header, index).decode(errors="replace")
            sizes[name] = lib.gguf_get_tensor_size(header, index)
        lib.gguf_free(header)
    return sizes


class Model:
    """Loaded weights."""

    def __init__(self, path: Path, gpu_layers: int, *, mapped: bool | None = None, paged: bool = False) -> None:
        """`paged` weights do not fit in RAM, so they are mapped and never copied."""
        # On Linux a mapped file gets no huge pages.
        self.mapped = paged or (sys.platform != "linux" if mapped is None else mapped)
        params = lib.llama_model_default_params()
        params.n_gpu_layers = gpu_layers
        params.load_mode = lib.LLAMA_LOAD_MODE_MMAP if self.mapped else lib.LLAMA_LOAD_MODE_NONE
        params.use_extra_bufts = not paged  # These hold copies that are repacked for the CPU.
        self.handle = model = load_file(path, params)
        self.vocabulary_size: int = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
        self.trained_context: int = lib.llama_model_n_ctx_train(model)
        self.weight_bytes: int = lib.llama_model_size(model)
        self.input_dimensions: int = lib.llama_model_n_embd_inp(model)
        self.window: int = lib.llama_model_n_swa(model)
        """The tokens that its sliding-window layers see, or 0 if it has none."""
        self.recurrent = bool(lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model))
        self.needs_checkpoints = bool(self.recurrent or self.window)
        """Its state cannot be cut at any token."""
        self.tensors = frozenset(tensor_sizes(part_paths(path)))
        self.architecture = architecture = read_metadata(model, "general.architecture")
        encodes, decodes = lib.llama_model_has_encoder(model), lib.llama_model_has_decoder(model)
        self.causal = not encodes and read_metadata(model, f"{architecture}.attention.causal") != "false"
        usable = encodes != decodes and not lib.llama_model_is_diffusion(model)
        stated = int(read_metadata(model, f"{architecture}.pooling_type") or 0)
        self.generates = bool(usable and self.causal and stated <= 0)
        # An encoder that states no pooling gets the mean, as in sentence-transformers, unless it has a head to score.
        labels: int = lib.llama_model_n_cls_out(model)
        self.has_classifier = ("cls.weight" if architecture == "jina-bert-v2" else "cls.output.weight") in self.tensors
        unstated = lib.LLAMA_POOLING_TYPE_RANK if self.has_classifier and labels == 1 else lib.LLAMA_POOLING_TYPE_MEAN
        self.pooling_type: int = stated if stated > 0 else unstated
        self.pooling = _POOLINGS.get(self.pooling_type) if usable and not self.generates else None
        """How an embedding model makes one vector of a text, or "rank" for a reranker. Other models have none."""
        self.dimensions: int = labels if self.pooling == "rank" else lib.llama_model_n_embd_out(model)
        types = int(read_metadata(model, "tokenizer.ggml.token_type_count") or 0)
        wordpiece = lib.llama_vocab_type(lib.llama_model_get_vocab(model)) == lib.LLAMA_VOCAB_TYPE_WPM
        self.has_token_types = wordpiece and types > 1 and "token_types.weight" in self.tensors
        """It was trained with the second text of a pair marked as such."""
