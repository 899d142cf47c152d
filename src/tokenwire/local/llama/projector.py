"""A model's projector, which turns an image into embeddings that the model reads like tokens."""

import ctypes
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tokenwire.local.batch import MAX_BATCH_TOKENS
from tokenwire.local.header import read_header
from tokenwire.local.images.grid import Grid
from tokenwire.local.images.layout import Layout, Shape, Tile
from tokenwire.local.images.tokens import EncodedTile
from tokenwire.local.llama import mtmd as lib
from tokenwire.local.llama.library import EngineError, last_error, log_callback
from tokenwire.local.llama.model import Model
from tokenwire.local.llama.structs import InputText

lib.mtmd_log_set(log_callback, None)

# These projectors scale even a small image up and cut it into tiles, and end with a view of the whole. In low detail
# only that view is kept, with so many of the tokens before it.
_TOKENS_BEFORE_OVERVIEW = {"idefics3": 2}
_LARGE = Shape(4096, 4096, low_detail=False)
# A layer has about thirty operations. A fixed count keeps the arithmetic the same from run to run.
_OPERATIONS_PER_PAUSE = 8


class _TileTooLarge(EngineError):
    """Cells that attend to each other in both directions do not fit one batch."""


class TiledImage:
    """An image as a projector cuts it up."""

    def __init__(self) -> None:
        self.handle = lib.mtmd_input_chunks_init()
        weakref.finalize(self, lib.mtmd_input_chunks_free, self.handle)
        self.layout: Layout = []
        self.tiles: list[int] = []
        """llama.cpp's handles."""

    def read_chunks(self) -> None:
        for index in range(lib.mtmd_input_chunks_size(self.handle)):
            chunk = lib.mtmd_input_chunks_get(self.handle, index)
            count = lib.mtmd_input_chunk_get_n_tokens(chunk)
            if lib.mtmd_input_chunk_get_type(chunk) == lib.MTMD_INPUT_CHUNK_TYPE_TEXT:
                self.layout += lib.mtmd_input_chunk_get_tokens_text(chunk, ctypes.c_size_t())[:count]
            else:
                self.layout.append(Tile(count, lib.mtmd_input_chunk_get_n_pos(chunk)))
                self.tiles.append(chunk)

    def keep_last_tile(self, tokens_before: int) -> None:
        last = max(index for index, item in enumerate(self.layout) if isinstance(item, Tile))
        self.layout, self.tiles = self.layout[last - tokens_before :], self.tiles[-1:]

    def keep_grid(self, grid: Grid) -> None:
        self.layout, self.tiles = grid.layout(self.layout), [self.tiles[place] for place in grid.places]


class Projector:
    def __init__(self, path: Path, model: Model, *, threads: int, on_gpu: bool) -> None:
        self._width = model.input_dimensions
        self._header = read_header(path)
        self._before_overview = _TOKENS_BEFORE_OVERVIEW.get(str(self._header.get("clip.projector_type")))
        self._pause: Callable[[], bool] = lambda: True
        self._operations = 0
        self._callback = lib.ggml_backend_sched_eval_callback(self._on_operation)  # The library holds its address.
        params = lib.mtmd_context_params_default()
        params.use_gpu, params.n_threads, params.print_timings = on_gpu, threads, False
        params.cb_eval = ctypes.cast(self._callback, ctypes.c_void_p)
        self._context = _open(path, model, params)
        self._causal = not lib.mtmd_decode_use_non_causal(self._context, None)
        try:
            layout = self.tile(_LARGE).layout
        except _TileTooLarge:
            lib.mtmd_free(self._context)
            params.image_max_tokens = MAX_BATCH_TOKENS
            self._context = _open(path, model, params)
            layout = self.tile(_LARGE).layout
        if any(isinstance(item, int) and item < 0 for item in layout):
            raise EngineError("the model lacks the tokens that go around its images")

    def tile(self, shape: Shape, rgb: bytes | None = None) -> TiledImage:
        """Scale an image and cut it up, on any thread. Without its pixels this is quick, and gives only the layout."""
        size = shape.width, shape.height
        if not shape.low_detail and (grid := Grid.of(shape, self._header)):
            image = self._cut(grid.sheet_size, rgb and grid.sheet(Image.frombytes("RGB", size, rgb)).tobytes())
            image.keep_grid(grid)
            return image
        image = self._cut(size, rgb)
        if shape.low_detail and self._before_overview is not None:
            image.keep_last_tile(self._before_overview)
        return image

    def _cut(self, size: tuple[int, int], rgb: bytes | None) -> TiledImage:
        image, marker = TiledImage(), lib.mtmd_get_marker(self._context)
        bitmap = ctypes.c_void_p(lib.mtmd_bitmap_init(*size, rgb))
        status = lib.mtmd_tokenize(self._context, image.handle, InputText(marker, len(marker), False, True), bitmap, 1)
        lib.mtmd_bitmap_free(bitmap)
        if status:
            raise EngineError(f"the projector refuses an image of this size: {last_error()}")
        image.read_chunks()
        if not self._causal and any(isinstance(item, Tile) and item.cells > MAX_BATCH_TOKENS for item in image.layout):
            raise _TileTooLarge(f"the projector makes over {MAX_BATCH_TOKENS} tokens that must be read at once")
        return image

    def encode(self, image: TiledImage, number: int, pause: Callable[[], bool]) -> EncodedTile | None:
        """Encode one tile. `pause` is called often, and may run the model. If it says False, the tile is given up."""
        given_up, failure = False, None

        def guarded_pause() -> bool:
            nonlocal given_up, failure
            try:
                given_up = given_up or not pause()
            except BaseException as error:  # ctypes would print it and go on.
                given_up, failure = True, error
            return not given_up

        chunk, self._pause, self._operations = image.tiles[number], guarded_pause, 0
        status = lib.mtmd_encode_chunk(self._context, chunk)
        if failure:
            raise failure
        if given_up:
            return None
        if status:
            raise EngineError(f"encoding an image failed: {last_error()}")
        cells = lib.mtmd_input_chunk_get_n_tokens(chunk)
        rows = np.ctypeslib.as_array(lib.mtmd_get_output_embd(self._context), (cells, self._width)).copy()
        positions = self._positions(chunk, 0)
        return EncodedTile(rows, positions, self._positions(chunk, 1) - positions, self._causal)

    def _on_operation(self, _tensor: int, asking: bool, _data: int) -> bool:
        """llama.cpp asks whether to stop after an operation. Once it has stopped, it asks whether to go on."""
        if not asking:
            return self._pause()
        self._operations += 1
        return self._operations % _OPERATIONS_PER_PAUSE == 0

    def _positions(self, chunk: int, start: int) -> NDArray[np.int32]:
        """Each cell's position on each of the model's axes, for a tile that begins at `start`."""
        cells = lib.mtmd_input_chunk_get_n_tokens(chunk)
        if not lib.mtmd_decode_use_mrope(self._context):
            return np.arange(start, start + cells, dtype=np.int32)[np.newaxis]
        tokens = lib.mtmd_input_chunk_get_tokens_image(chunk)
        found = (lib.mtmd_image_tokens_get_decoder_pos(tokens, start, cell) for cell in range(cells))
        return np.array([(each.t, each.y, each.x, each.z) for each in found], np.int32).T


def _open(path: Path, model: Model, params: Any) -> Any:
    if not (context := lib.mtmd_init_from_file(os.fsencode(path), model.handle, params)):
        raise EngineError(last_error())
    if not lib.mtmd_support_vision(context):
        raise EngineError("it reads no images")
    return context
