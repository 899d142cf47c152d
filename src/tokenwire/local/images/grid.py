"""Cutting a small image into no more tiles than it needs, for SmolVLM and its kin.

Their projector reads a grid of tiles and then an overview of the whole. Its makers offer smaller grids, but llama.cpp
scales every image up to the largest. So the tiles of a smaller grid are laid out on a sheet of the largest size, with
the overview in the last place, and what llama.cpp makes of the other places is dropped.
"""

import math
from dataclasses import dataclass
from typing import Self

from PIL import Image

from tokenwire.local.header import Metadata
from tokenwire.local.images.layout import Layout, Shape, Tile

# A single tile would only repeat the overview, which is all that low detail gives.
_FEWEST_ALONG = 2


@dataclass(frozen=True)
class Grid:
    columns: int
    rows: int
    tile_side: int
    """In pixels."""
    sheet_side: int
    """In tiles."""

    @classmethod
    def of(cls, shape: Shape, header: Metadata) -> Self | None:
        """The smallest grid that holds an image's own pixels, or None if the projector's own grid is the one to use."""
        if header.get("clip.projector_type") != "idefics3":
            return None
        tile_side = int(header["clip.vision.image_size"])
        sheet_side, rest = divmod(int(header.get("clip.vision.preproc_image_size", 0)), tile_side)
        longest = max(shape.width, shape.height)
        along = max(math.ceil(longest / tile_side), _FEWEST_ALONG)
        if rest or along >= sheet_side:
            return None
        columns, rows = (math.ceil(along * side / longest) for side in (shape.width, shape.height))
        return cls(columns, rows, tile_side, sheet_side)

    @property
    def sheet_size(self) -> tuple[int, int]:
        return (self.sheet_side * self.tile_side,) * 2

    @property
    def places(self) -> list[int]:
        """Which of the sheet's tiles are the image's, counted row by row. The last is its overview."""
        own = [row * self.sheet_side + column for row in range(self.rows) for column in range(self.columns)]
        return [*own, self.sheet_side**2 - 1]

    def sheet(self, pixels: Image.Image) -> Image.Image:
        sheet, side = Image.new("RGB", self.sheet_size), self.tile_side
        sheet.paste(pixels.resize((self.columns * side, self.rows * side), Image.Resampling.LANCZOS))
        sheet.paste(pixels.resize((side, side), Image.Resampling.LANCZOS), (sheet.width - side, sheet.height - side))
        return sheet

    def layout(self, of_sheet: Layout) -> Layout:
        """The image's layout. Each tile keeps the tokens before it, which name its row and column."""
        ends = [0, *(index + 1 for index, item in enumerate(of_sheet) if isinstance(item, Tile))]
        own = [item for place in self.places[:-1] for item in of_sheet[ends[place] : ends[place + 1]]]
        return own + of_sheet[ends[-2] :]
