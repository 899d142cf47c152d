"""An answer as it came over the wire, and the writes that send it again."""

import random
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from tokenwire.core.response import Headers
from tokenwire.upstream.headers import ABOUT_THE_BODY, ACCOUNT, for_caller

_BYTES_PER_CUT = 24
# Each cut costs a pause, so a long answer gets no more of them than these.
_MOST_CUTS = 200
_MOST_CUTS_PER_WEAK_SPOT = 50
# Where decoders go wrong: inside a UTF-8 character, and between the bytes that end a line and an event.
_WEAK_SPOTS = (re.compile(rb"[\x80-\xbf]"), re.compile(rb"(?<=[\r\n])[\r\n]"))

# A redirect would take the client, and its key, to a real server.
_WITHHELD = ACCOUNT | {b"location"} | ABOUT_THE_BODY - {b"content-type"}
_HEADER = re.compile(r"(?!access-control-)[\w-]+: [ -~]*", re.ASCII | re.IGNORECASE)


class Write(NamedTuple):
    seconds: float
    """Since the request."""
    data: bytes
    after_cut: bool = False
    """It must not reach the client in one read with the write before it."""


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Headers
    reads: Sequence[tuple[float, bytes]]
    """The body's pieces, each behind its seconds since the request."""
    head_seconds: float = 0
    cut_seconds: float | None = None
    """When the connection broke, if it did so before the body's end."""

    def writes(self, split_seed: int | None, *, paced: bool) -> list[Write]:
        """One write for each read. With a seed the body is cut anew, and only a paced one keeps its reads too."""
        if split_seed is None:
            return [Write(*read) for read in self.reads]
        body, ends = b"".join(data for _, data in self.reads), list(accumulate(len(data) for _, data in self.reads))
        cuts = _cuts(body, random.Random(split_seed))
        return [
            Write(self.reads[bisect_left(ends, end)][0], body[start:end], start in cuts)
            for start, end in pairwise(sorted({0, *cuts, *(ends if paced else ()), len(body)}))
        ]


def _cuts(body: bytes, draw: random.Random) -> set[int]:
    """Places anywhere in a body, and at some of its weak spots of each kind."""
    if len(body) < 2:
        return set()
    cuts = {draw.randrange(1, len(body)) for _ in range(min(len(body) // _BYTES_PER_CUT + 1, _MOST_CUTS))}
    for pattern in _WEAK_SPOTS:
        # The next spot from a random place, so that a long body's spots need not all be listed.
        for _ in range(min(len(body) // _BYTES_PER_CUT + 1, _MOST_CUTS_PER_WEAK_SPOT)):
            if not (spot := pattern.search(body, draw.randrange(1, len(body))) or pattern.search(body, 1)):
                break
            cuts.add(spot.start())
    return cuts


def safe_headers(headers: Mapping[str, str]) -> Headers:
    """The headers that are well-formed, are still true of the saved body, and say nothing of an account or a site."""
    fit = [(name, value.strip()) for name, value in headers.items() if _HEADER.fullmatch(f"{name}: {value}")]
    kept = for_caller([(name.encode(), value.encode()) for name, value in fit if ":" not in name])
    return [(name, value) for name, value in kept if name not in _WITHHELD]
