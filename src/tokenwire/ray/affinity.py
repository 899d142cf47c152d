"""Which replica a request should go to: the one that has seen most of its prompt, unless that one is the busier."""

import hashlib
import threading
from collections import Counter, OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

# Computing this much of a prompt again is taken to cost as much as running beside one more request.
BYTES_PER_REQUEST = 2048
# However long the prefix, its replica gets no more than this many requests ahead before another takes the prefix too.
MAX_LEAD = 2
MAX_PREFIXES = 2**14
MAX_RESPONSES = 2**17
MAX_STREAMS = 2**16

_SMALLEST_STEP = 64

K = TypeVar("K")
V = TypeVar("V")
Prefix = tuple[int, bytes]
"""A length in bytes, and the digest of those bytes."""


class _Prompt(msgspec.Struct):
    """Every API's prompt, unparsed, in the order in which templates write it."""

    model: Raw = Raw()
    system: Raw = Raw()
    instructions: Raw = Raw()
    tools: Raw = Raw()
    messages: Raw = Raw()
    input: Raw = Raw()
    prompt: Raw = Raw()
    previous_response_id: str | None = None


def read_prompt(body: bytes) -> tuple[list[Prefix], str | None]:
    """Its prefixes from the shortest up, and the response that it continues. A bad body is the replica's to refuse."""
    try:
        *parts, previous = msgspec.structs.astuple(msgspec.json.decode(body, type=_Prompt))
    except (ValueError, RecursionError):
        return [], None
    text, digest, prefixes, start = b"".join(parts), hashlib.sha256(), [], 0
    # The steps grow with the length, so the largest body has only some hundred prefixes.
    while (end := start + max(_SMALLEST_STEP, start // 32)) <= len(text):
        digest.update(text[start:end])
        prefixes.append((end, digest.digest()[:8]))
        start = end
    return prefixes, previous


@dataclass(eq=False)
class Ticket:
    """One request's wishes. Ray shows its router only a call's arguments, so this travels as one."""

    affinity: "Affinity"
    prefixes: list[Prefix] = field(default_factory=list)
    pinned: str | None = None
    """The replica to use whatever its load, if that is alive."""
    stream: bytes | None = None
    """The digest of its stream key."""
    replica: str | None = None
    """Where it went."""

    def __reduce__(self) -> tuple[Any, ...]:
        """It is of no use beyond the router, which is in this process."""
        return type(None), ()


class Affinity:
    """What the front remembers of its replicas. Ray calls `rank` on a thread of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[Ticket] = set()
        self._prefixes: dict[str, OrderedDict[Prefix, None]] = {}
        self._responses: OrderedDict[str, str] = OrderedDict()
        self._streams: OrderedDict[bytes, str] = OrderedDict()

    @property
    def replicas(self) -> list[str]:
        """Those that were alive for the last request."""
        with self._lock:
            return list(self._prefixes)

    def open(self, prefixes: list[Prefix], pinned: str | None = None, stream: bytes | None = None) -> Ticket:
        with self._lock:
            pinned = pinned or self._streams.get(stream or b"")
            self._open.add(ticket := Ticket(self, prefixes, pinned, stream))
        return ticket

    def close(self, ticket: Ticket) -> None:
        with self._lock:
            self._open.discard(ticket)

    def rank(self, ticket: Ticket, replicas: Collection[str]) -> list[str]:
        """Best first. The request counts as that one's at once, so that a burst spreads."""
        with self._lock:
            self._prefixes = {replica: self._prefixes.get(replica, OrderedDict()) for replica in replicas}
            load = Counter(other.replica for other in self._open if other is not ticket)
            known = {
                replica: next((prefix[0] for prefix in reversed(ticket.prefixes) if prefix in seen), 0)
                for replica, seen in self._prefixes.items()
            }
            most = max(known.values())

            def cost(replica: str) -> tuple[bool, float, int, int]:
                recompute = min((most - known[replica]) / BYTES_PER_REQUEST, MAX_LEAD)
                # The hash shares new prompts out among idle replicas, so that all of their caches are used.
                chance = hash((replica, *ticket.prefixes[-1:]))
                return replica != ticket.pinned, load[replica] + recompute, -known[replica], chance

            ranked = sorted(replicas, key=cost)
            ticket.replica = ranked[0]
            if ticket.stream:  # Already now, because a client may lose its connection before any answer.
                _keep(self._streams, ticket.stream, ticket.replica, MAX_STREAMS)
            return ranked

    def accepted(self, ticket: Ticket) -> None:
        """Only an answered request is remembered, so a caller without the key cannot push others' prompts out."""
        with self._lock:
            if (seen := self._prefixes.get(ticket.replica or "")) is not None:
                for prefix in reversed(ticket.prefixes):
                    _keep(seen, prefix, None, MAX_PREFIXES)

    def stored(self, ticket: Ticket, response_id: str) -> None:
        _keep(self._responses, response_id, ticket.replica or "", MAX_RESPONSES)

    def holder(self, response_id: str | None) -> str | None:
        return self._responses.get(response_id or "")


def _keep(recent: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)
