"""What translation must know in a later request, and the callers' APIs have no place for."""

import time
from collections import OrderedDict
from hashlib import sha256
from typing import Any

from msgspec.json import decode

from tokenwire.core.json import Json
from tokenwire.wire.values import dumps

MAX_BYTES = 64 * 2**20
MAX_BYTES_PER_CALLER = 16 * 2**20
# Another server may take the upstream's place, so what it refused is offered again now and then.
CONCESSION_SECONDS = 600.0
_ENTRY_OVERHEAD = 256


class _Shelf:
    def __init__(self) -> None:
        self.entries: OrderedDict[bytes, bytes] = OrderedDict()
        self.size = 0


class TranslationCache:
    """JSON values by caller and key. What was used longest ago goes first."""

    def __init__(self, limit: int = MAX_BYTES, caller_limit: int = MAX_BYTES_PER_CALLER) -> None:
        self._limit = limit
        self._caller_limit = caller_limit
        self._shelves: OrderedDict[bytes, _Shelf] = OrderedDict()
        self._size = 0

    def get(self, caller: bytes, key: bytes) -> Any:
        shelf = self._shelves.get(caller)
        if shelf is None or key not in shelf.entries:
            return None
        self._shelves.move_to_end(caller)
        shelf.entries.move_to_end(key)
        return decode(shelf.entries[key])

    def put(self, caller: bytes, key: bytes, value: Any) -> None:
        """None forgets the key, and so does a value that could never fit."""
        if caller in self._shelves and key in self._shelves[caller].entries:
            self._forget(caller, key)
        data = dumps(value)
        size = len(data) + _ENTRY_OVERHEAD
        if value is None or size > self._caller_limit:
            return
        shelf = self._shelves.setdefault(caller, _Shelf())
        self._shelves.move_to_end(caller)
        shelf.entries[key] = data
        shelf.size += size
        self._size += size
        while shelf.size > self._caller_limit or self._size > self._limit:
            owner = caller if shelf.size > self._caller_limit else next(iter(self._shelves))
            self._forget(owner, next(iter(self._shelves[owner].entries)))

    def _forget(self, caller: bytes, key: bytes) -> None:
        shelf = self._shelves[caller]
        size = len(shelf.entries.pop(key)) + _ENTRY_OVERHEAD
        shelf.size -= size
        self._size -= size
        if not shelf.entries:
            del self._shelves[caller]


class Recollection:
    """The part of a memory that is about one caller and one model."""

    def __init__(self, memory: TranslationCache, credentials: bytes, model: str) -> None:
        self._memory = memory
        self._caller = sha256(credentials).digest()
        self._model = model

    def opaque(self, call_id: str, name: str) -> Json:
        """The vendor's fields on the call, under "call", and on the message that made it, under "message"."""
        return self._get("call", call_id, name) or {}

    def keep_opaque(self, call_id: str, name: str, fields: Json) -> None:
        self._put(fields or None, "call", call_id, name)

    @property
    def reasoning_field(self) -> str:
        """An upstream reads reasoning under the name that it writes it under."""
        return self._get("reasoning") or "reasoning_content"

    def keep_reasoning_field(self, field: str) -> None:
        self._put(field, "reasoning")

    def has_conceded(self, name: str) -> bool:
        return time.monotonic() < float(self._get("concession", name) or "-inf")

    def keep_concession(self, name: str) -> None:
        self._put(time.monotonic() + CONCESSION_SECONDS, "concession", name)

    def _get(self, *key: str) -> Any:
        return self._memory.get(self._caller, self._digest(key))

    def _put(self, value: Any, *key: str) -> None:
        self._memory.put(self._caller, self._digest(key), value)

    def _digest(self, key: tuple[str, ...]) -> bytes:
        return sha256(dumps([self._model, *key])).digest()
