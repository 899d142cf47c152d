"""Telling a stream's API from its events."""

from collections.abc import Callable

from tokenwire.wire.apis import APIS, named
from tokenwire.wire.frame import Api, Options, Reader
from tokenwire.wire.framing.framer import Framer


class Reading:
    """A framer, and the reader of the stream's API."""

    def __init__(self, api: str | None, options: Options, start: Callable[[Api, Framer], Reader]) -> None:
        self.framer = Framer(live=options.live)
        self.api = named(api) or APIS["chat"]
        self.reader = start(self.api, self.framer)
