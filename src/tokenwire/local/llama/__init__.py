"""The one package that calls llama.cpp."""

from tokenwire.local.llama.context import Context, EmbeddingContext, Model
from tokenwire.local.llama.library import EngineError, has_gpu
from tokenwire.local.llama.vocabulary import Vocabulary

__all__ = ["Context", "EmbeddingContext", "EngineError", "Model", "Vocabulary", "has_gpu"]
