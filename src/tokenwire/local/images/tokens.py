"""How an image stands among a prompt's tokens.

A projector cuts an image into one or more tiles, with ordinary tokens around them. Each of a tile's embeddings takes a
cell of the context, and has a negative number in place of a token id. The numbers come from the image's digest, so
whatever compares tokens also tells one image from another.
"""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tokenwire.local.images.layout import PromptImage, Tile

# Under M-RoPE a tile takes fewer positions than cells. This stands for each cell that adds none.
_NO_POSITION = -1


class PlacedTile(Struct, frozen=True):
    """A tile in a prompt, from the cell `start` up to `end`."""

    start: int
    end: int
    image: PromptImage
    number: int
    """Which of the image's tiles it is."""

    @property
    def key(self) -> tuple[bytes, int]:
        return self.image.digest, self.number


@dataclass(frozen=True, eq=False)
class EncodedTile:
    """What a model reads for the cells of an image's tile."""

    rows: NDArray[np.float32]
    offsets: NDArray[np.int32]
    """Each cell's position on each of the model's axes, if the tile begins at 0. M-RoPE has four, and others one."""
    moves: NDArray[np.int32]
    """1 where a position moves with the tile's beginning, and 0 where it does not."""
    causal: bool
    """If not, the cells attend to each other in both directions, and must be decoded in one batch."""

    def part(self, start: int, count: int) -> "EncodedTile":
        cells = slice(start, start + count)
        return replace(self, rows=self.rows[cells], offsets=self.offsets[:, cells], moves=self.moves[:, cells])


def image_tokens(image: PromptImage) -> list[int]:
    tokens: list[int] = []
    for item in image.layout:
        if isinstance(item, Tile):
            noise = hashlib.shake_128(image.digest + len(tokens).to_bytes(4)).digest(4 * item.positions)
            tokens += (_NO_POSITION - 1 - (np.frombuffer(noise, "<u4") >> 2).astype(np.int32)).tolist()
            tokens += [_NO_POSITION] * (item.cells - item.positions)
        else:
            tokens.append(item)
    return tokens


def locate(tokens: list[int], images: list[PromptImage]) -> list[tuple[int, PromptImage]]:
    """Each image of a prompt, in their order, behind the index of its first token."""
    located, end = [], 0
    for image in images:
        offset, cell = next(pair for pair in enumerate(image_tokens(image)) if pair[1] < 0)
        located.append((start := tokens.index(cell, end) - offset, image))
        end = start + image.length
    return located


def place_tiles(images: list[tuple[int, PromptImage]]) -> list[PlacedTile]:
    """The tiles of images, each of which is given with the index of its first token."""
    placed = []
    for start, image in images:
        number = 0
        for item in image.layout:
            if isinstance(item, Tile):
                placed.append(PlacedTile(start, start + item.cells, image, number))
                number += 1
            start += item.cells if isinstance(item, Tile) else 1
    return placed


def position_lag(tokens: NDArray[np.int32]) -> int:
    """How many fewer positions than cells these tokens take."""
    return int(np.count_nonzero(tokens == _NO_POSITION))


def cut_point(tokens: NDArray[np.int32], length: int) -> int:
    """The longest prefix up to `length` that ends in text. llama.cpp cuts by position, which a tile's cells share."""
    if not length or tokens[length - 1] >= 0:
        return length
    text = np.flatnonzero(tokens[:length] >= 0)
    return int(text[-1]) + 1 if len(text) else 0
