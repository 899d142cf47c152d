"""What a route answers with, before any of it is sent: a whole body, or a stream that has been opened."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.json import encode

from tokenwire.core.errors import ApiError

Headers = Sequence[tuple[bytes, bytes]]
"""Names are in lower case."""

JSON_TYPE = (b"content-type", b"application/json")


@dataclass(frozen=True)
class Whole:
    body: bytes
    headers: Headers = (JSON_TYPE,)
    status: int = 200


class Piece(NamedTuple):
    """What a stream has ready for one write."""

    data: bytes
    has_output: bool = False
    """It holds a part of the answer, and not only an opening or a ping."""
    failure: ApiError | None = None
    """The stream has failed. This is said before anything is kept of it, so that failover can drop it cleanly."""


@dataclass(frozen=True)
class Stream:
    pieces: AsyncIterator[Piece]
    ping: Callable[[], bytes] | None
    """What to send in a silence. Only an event stream has it, and only that can end in an error event."""
    headers: Headers = ()
    status: int = 200
    relayed: bool = False
    """It needs the parsed request no more."""


Response = Whole | Stream


def json_response(content: Any) -> Whole:
    return Whole(encode(content))
