"""What the server needs from anything that generates."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from tokenwire.core.events import Event
from tokenwire.core.request import Request

Generation = AsyncIterator[list[Event]]
"""Events in batches, so that what is ready together leaves in one write. A choice's last delta is in the same
batch as its finish, and the last finish in the same batch as the usage."""


class Status(NamedTuple):
    """A local model at this moment. None is what only a load can tell."""

    context_length: int | None
    memory: int
    """0 while it is not loaded."""
    running: int
    queued: int
    loads: int
    slots: int = 0
    """0 while it is not loaded."""
    busy_slots: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    """Like `drafted_tokens`, since the server started."""
    chats: bool | None = None
    sampling: Mapping[str, float] = {}
    """Its makers' settings, which fill the fields of `Sampling` that a request does not state."""
    reads_images: bool = False
    recovered: int = 0
    """How often a request has gone on in a new worker, since the server started."""


class Backend(Protocol):
    name: str

    def generate(self, request: Request) -> AbstractAsyncContextManager[Generation]:
        """Entering validates and admits the request, or raises `ApiError`. Leaving cancels what still runs."""
        ...

    async def count_tokens(self, request: Request) -> int:
        """The length of the request's prompt, even if that is more than the context holds."""
        ...
