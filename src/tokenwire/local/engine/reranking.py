"""A reranker as a pooler: its vector for a pair of texts is one number, the log-odds that they match."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenwire.core.errors import SetupError
from tokenwire.local import llama
from tokenwire.local.store.gguf_files import part_paths

_NO_POOLER = (
    "%s lacks BERT's pooler, which llama.cpp's converter drops. If the model was trained with one, its scores are "
    "wrong. Serve its safetensors repo instead."
)


class TokenTypes:
    """The input vectors of a BERT, with the second text marked as such.

    llama.cpp adds the first type's vector to every token. So the second text's tokens get the difference beforehand.
    """

    def __init__(self, path: Path) -> None:
        from gguf import GGUFReader, dequantize  # Slow to import, and no other worker needs it.

        tensors = {tensor.name: tensor for part in part_paths(path) for tensor in GGUFReader(part).tensors}
        table, types = tensors["token_embd.weight"], tensors["token_types.weight"]
        self._rows = np.array(table.data)  # A copy, since the file may be replaced while it is served.
        self._dequantize = partial(dequantize, qtype=table.tensor_type)
        first, second = dequantize(types.data, types.tensor_type)[:2]
        self._difference = second - first

    def vectors(self, tokens: list[int]) -> NDArray[np.float32]:
        vectors: NDArray[np.float32] = self._dequantize(self._rows[tokens])
        # The separator that closes the pair also closes its first text, and neither text can spell it.
        vectors[tokens.index(tokens[-1]) + 1 :] += self._difference
        return vectors


class Scorer:
    def __init__(
        self, model: llama.Model, context: llama.EmbeddingContext, path: Path, warn: Callable[[str], None]
    ) -> None:
        self._context = context
        # llama.cpp turns a causal reranker's "yes" and "no" into probabilities.
        self._gives_probabilities = model.architecture in ("qwen3", "qwen3vl")
        # It also puts a lone dense layer through tanh, though that layer is then the classifier itself.
        self._gives_tanh = "cls.output.weight" not in model.tensors
        if not model.has_classifier:
            raise SetupError(f"{path.name} says that it is a reranker, but it has no classifier. Convert it again.")
        if model.dimensions != (2 if self._gives_probabilities else 1):
            raise SetupError(f"{path.name} is a classifier with {model.dimensions} labels, and not a reranker.")
        if model.architecture == "bert" and "cls.weight" not in model.tensors:
            warn(_NO_POOLER % path.name)
        self._types = TokenTypes(path) if model.has_token_types else None

    def embed(self, inputs: list[list[int]]) -> NDArray[np.float32]:
        vectors = np.concatenate([self._types.vectors(tokens) for tokens in inputs]) if self._types else None
        rows = self._context.embed(inputs, vectors)
        limits = np.finfo(np.float32)
        if self._gives_probabilities:
            logs = np.log(np.maximum(rows, limits.tiny))
            rows = logs[:, :1] - logs[:, 1:]
        elif self._gives_tanh:
            rows = np.arctanh(np.clip(rows, limits.eps - 1, 1 - limits.eps))
        return rows
