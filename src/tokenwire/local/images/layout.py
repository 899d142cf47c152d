"""What the server and a worker tell each other about an image."""

from msgspec import Struct


class Tile(Struct, frozen=True):
    """A part of an image that is encoded in one pass."""

    cells: int
    positions: int


Layout = list[int | Tile]
"""What a model reads for one image: token ids and tiles, in their order."""


class Shape(Struct, frozen=True):
    """All that decides an image's layout."""

    width: int
    height: int
    low_detail: bool


class PromptImage(Struct, frozen=True):
    file: bytes
    """As the client sent it. It is far smaller than its pixels, which are needed only if no cache has the image."""
    shape: Shape
    digest: bytes
    """Stands for the pixels and the shape."""
    layout: Layout

    @property
    def length(self) -> int:
        return sum(item.cells if isinstance(item, Tile) else 1 for item in self.layout)
