"""A chat reader whose output is the whole answer."""

from dataclasses import replace

from tokenwire.core.json import Json
from tokenwire.wire.budget import MAX_HELD_BYTES
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.fold import Fold
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.frame import Options
from tokenwire.wire.framing.framer import Framer


class Folding:
    def __init__(
        self,
        options: Options,
        *,
        framer: Framer | None = None,
        fold: Fold | None = None,
        max_held_bytes: int = MAX_HELD_BYTES,
    ) -> None:
        self.fold = fold or Fold()
        # A whole answer has its usage, whether or not the stream was asked for it.
        asked = replace(Asked.of(options), usage=None, length_on_last_token=False)
        runs = None if fold else self.fold
        self.reader = Reader(
            self.fold, asked, framer=framer, live=options.live, runs=runs, max_held_bytes=max_held_bytes
        )

    def result(self) -> Json:
        self.reader.framer.end(None)
        return self.fold.result()
