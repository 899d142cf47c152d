"""The one package that calls llama.cpp."""

from tokenwire.local.llama.context import Context, EmbeddingContext
from tokenwire.local.llama.devices import gpus
from tokenwire.local.llama.library import BackendFailed, EngineError
from tokenwire.local.llama.model import Model, tensor_sizes
from tokenwire.local.llama.native import BUILD, ENGINE
from tokenwire.local.llama.vocabulary import Vocabulary

__all__ = [
    "BUILD",
    "ENGINE",
    "BackendFailed",
    "Context",
    "EmbeddingContext",
    "EngineError",
    "Model",
    "Vocabulary",
    "gpus",
    "tensor_sizes",
]
