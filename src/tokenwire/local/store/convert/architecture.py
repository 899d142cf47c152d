"""What the converter needs to know about a family of models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import msgspec
from gguf import GGUFWriter
from numpy.typing import NDArray

Count = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e38)]


@dataclass(frozen=True)
class TensorRule:
    """One tensor that the checkpoint must hold, and what becomes of it."""

    source: str
    target: str
    shape: tuple[int, ...]
    rearrange: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """Must keep the shape."""
    quantize: bool = True


def with_bias(source: str, target: str, shape: tuple[int, ...], *, quantize: bool = True) -> Iterator[TensorRule]:
    """The rules for a layer's weight and its bias."""
    yield TensorRule(f"{source}.weight", f"{target}.weight", shape, quantize=quantize)
    yield TensorRule(f"{source}.bias", f"{target}.bias", shape[:1])


class Architecture(Protocol):
    """The contents of one GGUF, from a checkpoint's config alone. Building one refuses what it cannot express."""

    gguf_name: str

    def write_metadata(self, writer: GGUFWriter) -> None: ...

    def tensor_rules(self) -> Iterator[TensorRule]: ...

    def computed_tensors(self) -> dict[str, NDArray[Any]]:
        """Float32 tensors that come from the config and not from the weights."""

    def can_drop(self, tensor: str) -> bool:
        """Whether a tensor that no rule names is known to be redundant, or to belong in another file."""


class TextArchitecture(Architecture, Protocol):
    vocab_size: int
