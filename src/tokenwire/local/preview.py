"""What a model will be once it has loaded, told from its file's metadata by the loader's own rules."""

from typing import NamedTuple

from tokenwire.local.header import Metadata

# An encoder's memory grows with the square of this.
EMBEDDING_CONTEXT = 8192

# llama.cpp knows these by name alone: encoder-decoders, drafts and diffusion models.
_UNUSABLE = ("t5", "eagle3", "dflash", "dream", "llada", "llada-moe", "rnd1")
_ENCODERS = ("t5encoder",)
_RANK_POOLING = 4  # The last, after mean, first token and last token.


class Preview(NamedTuple):
    chats: bool | None
    """None if the file cannot be read."""
    embeds: bool
    context: int | None
    """None where it depends on the memory that is free at the load."""
    reranks: bool = False
    """A reranker that states no pooling passes for an embedding model until its tensors are seen."""


def preview(metadata: Metadata, context: int | None, *, template_given: bool) -> Preview:
    """Foresee a load with this `context` setting."""
    if not (architecture := metadata.get("general.architecture")):
        return Preview(None, False, context)
    pooling, trained = (_count(metadata, f"{architecture}.{key}") for key in ("pooling_type", "context_length"))
    if architecture in _UNUSABLE or pooling > _RANK_POOLING:
        return Preview(False, False, context)
    if pooling or architecture in _ENCODERS or metadata.get(f"{architecture}.attention.causal") is False:
        reranks = pooling == _RANK_POOLING
        return Preview(False, not reranks, min(context or EMBEDDING_CONTEXT, trained) or None, reranks)
    has_template = any(metadata.get(f"tokenizer.chat_template{name}") for name in ("", ".tool_use"))
    return Preview(template_given or has_template, False, context)


def _count(metadata: Metadata, key: str) -> int:
    value = metadata.get(key)
    return max(value, 0) if isinstance(value, int) else 0
