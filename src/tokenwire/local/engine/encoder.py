"""Encoding the images that prompts are waiting for.

A tile can take seconds. It is encoded on the engine's own thread, which pauses the projector to take steps for the
other sequences. On a second thread, two pools of spinning workers would fight for the same cores.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import TYPE_CHECKING

from tokenwire.local.engine.messages import Announce
from tokenwire.local.engine.scheduler import NextTile, Sequence
from tokenwire.local.images.files import BadImage, pixels_of
from tokenwire.local.images.layout import Layout, PromptImage, Shape
from tokenwire.local.images.tokens import EncodedTile, PlacedTile
from tokenwire.local.llama import BackendFailed, EngineError

if TYPE_CHECKING:
    from tokenwire.local.llama.projector import Projector, TiledImage

EMBEDDING_CACHE_BYTES = 256 * 2**20


class EncodingFailed(Exception):
    """A tile cannot be encoded. That ends only the sequences that wait for it."""

    def __init__(self, cause: Exception, sequences: list[Sequence]) -> None:
        super().__init__(str(cause))
        self.sequences = sequences


class ImageEncoder:
    def __init__(self, projector: "Projector") -> None:
        self._projector = projector
        self._thread = ThreadPoolExecutor(1)
        self._queue: dict[Sequence, PlacedTile] = {}
        """Who waits for which tile, from the longest wait to the shortest."""
        self._tiled: dict[bytes, Future[TiledImage]] = {}
        """The pixels of the images that sequences are in the middle of, by digest."""
        self._cache: dict[tuple[bytes, int], EncodedTile] = {}
        """From the least recently used tile to the most. They spare the encoding where the text before one changed."""
        self._cached_bytes = 0
        self._owed_seconds = 0.0
        """How much longer encoding has run than the steps that had to wait for it."""

    def measure(self, shape: Shape) -> Layout:
        return self._projector.tile(shape).layout

    def supply(self, next_tiles: list[NextTile]) -> None:
        """Give the sequences that have reached a tile its embeddings, or else put them in the queue."""
        waiting = {}
        for sequence, tile, is_waiting in next_tiles:
            if is_waiting and tile.key in self._cache:
                sequence.embeddings = self._cache[tile.key] = self._cache.pop(tile.key)
            elif is_waiting:
                waiting[sequence] = tile
                if tile.image.digest not in self._tiled:
                    self._tiled[tile.image.digest] = self._thread.submit(self._tile, tile.image)
        self._queue = {sequence: tile for sequence, tile in self._queue.items() if sequence in waiting} | waiting
        for digest in self._tiled.keys() - {each.tile.image.digest for each in next_tiles}:
            self._tiled.pop(digest).cancel()

    def encode_next(self, take_turn: Callable[[], bool], announce: Announce) -> bool:
        """Encode a tile, and say whether one was ready for that. It is given up once nobody waits for it.

        Half of the time goes to `take_turn`, for as long as that says that it found work.
        """
        if not (tile := next((each for each in self._queue.values() if self._tiled[each.image.digest].done()), None)):
            return False
        resumed = perf_counter()

        def waiting() -> set[int]:
            return {sequence.group for sequence in self._waiting_for(tile)}

        def pause() -> bool:
            nonlocal resumed
            self._owed_seconds += perf_counter() - resumed
            while self._owed_seconds > 0:
                started, found_work = perf_counter(), take_turn()
                self._owed_seconds = self._owed_seconds - (perf_counter() - started) if found_work else 0
            resumed = perf_counter()
            announce(groups := waiting())
            return bool(groups)

        announce(waiting())
        try:
            embeddings = self._projector.encode(self._tiled[tile.image.digest].result(), tile.number, pause)
        except BackendFailed:
            raise
        except (EngineError, BadImage, MemoryError) as error:
            raise EncodingFailed(error, self._waiting_for(tile)) from None
        if embeddings:
            for sequence in self._waiting_for(tile):
                sequence.embeddings = embeddings
                del self._queue[sequence]
            self._keep(tile, embeddings)
        return True

    def _waiting_for(self, tile: PlacedTile) -> list[Sequence]:
        return [sequence for sequence, wanted in self._queue.items() if wanted.key == tile.key]

    def _keep(self, tile: PlacedTile, embeddings: EncodedTile) -> None:
        self._cache[tile.key] = embeddings
        self._cached_bytes += embeddings.rows.nbytes
        while self._cached_bytes > EMBEDDING_CACHE_BYTES:
            self._cached_bytes -= self._cache.pop(next(iter(self._cache))).rows.nbytes

    def _tile(self, image: PromptImage) -> "TiledImage":
        pixels = pixels_of(image.file, low_detail=image.shape.low_detail)
        tiled = self._projector.tile(Shape(*pixels.size, image.shape.low_detail), pixels.tobytes())
        if tiled.layout != image.layout:
            raise EngineError("the image's tiles are not those that were counted")
        return tiled
