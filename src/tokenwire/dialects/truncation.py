"""The ways in which clients ask for input that is too long to be cut."""

from typing import Annotated

from msgspec import Meta, Struct

from tokenwire.core.embedding import Truncation
from tokenwire.dialects.body import invalid

# Each names the side that is dropped. True is the start.
_SIDES = {"start": True, "left": True, "end": False, "right": False}


class TruncationFields(Struct, kw_only=True):
    truncate: bool | str = False
    """A flag for Jina and Text Embeddings Inference. Cohere and NVIDIA name a side, or `NONE`."""
    truncation_direction: str = "right"
    truncation: bool = False
    """Voyage's."""
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1)] | None = None
    """vLLM's, where -1 is the context."""
    truncation_side: str = "right"
    max_tokens_per_doc: Annotated[int, Meta(ge=0)] = 0
    """Cohere's."""

    def asked_truncation(self) -> Truncation | None:
        if self.truncate_prompt_tokens == 0:
            raise invalid("truncate_prompt_tokens", "it must be at least 1, or -1 for the model's context")
        sides = {"truncation_direction": self.truncation_direction, "truncation_side": self.truncation_side}
        if isinstance(self.truncate, str) and self.truncate.lower() != "none":
            sides["truncate"] = self.truncate
        for name, side in sides.items():
            if side.lower() not in _SIDES:
                raise invalid(name, f"the side to drop is one of {', '.join(_SIDES)}")
        flagged = self.truncate is True or "truncate" in sides or self.truncation
        if not (flagged or self.truncate_prompt_tokens or self.max_tokens_per_doc):
            return None
        return Truncation(
            tokens=None if self.truncate_prompt_tokens == -1 else self.truncate_prompt_tokens,
            document_tokens=self.max_tokens_per_doc or None,
            keep_end=any(_SIDES[side.lower()] for side in sides.values()),
        )
