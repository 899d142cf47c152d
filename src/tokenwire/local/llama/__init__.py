"""The one package that calls llama.cpp."""

from tokenwire.local.llama.context import Context, EmbeddingContext, Model
from tokenwire.local.llama.library import BackendFailed, EngineError, has_gpu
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
    "has_gpu",
]
