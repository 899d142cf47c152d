"""Giving a repeated request the drafts of its first run.

A step's width changes how llama.cpp rounds, and widths are chosen by measured time. With the same drafts, a repeat
does the same arithmetic, and so gives the same tokens.
"""

from collections import OrderedDict
from collections.abc import Callable

from msgspec import msgpack

REMEMBERED_STEPS = 50_000

Drafts = list[list[int]]


class Replay:
    def __init__(self) -> None:
        self._drafts: OrderedDict[int, bytes] = OrderedDict()
        """From the step that was taken longest ago to the latest."""

    def drafts(self, step: int, choose: Callable[[], Drafts]) -> Drafts:
        """The drafts that this step had before, or else those that `choose` gives."""
        if step not in self._drafts:
            self._drafts[step] = msgpack.encode(choose())
        self._drafts.move_to_end(step)
        if len(self._drafts) > REMEMBERED_STEPS:
            self._drafts.popitem(last=False)
        return msgpack.decode(self._drafts[step], type=Drafts)
