"""What translation must know in a later request, and the callers' APIs have no place for."""

import threading
import time
from collections import OrderedDict
from hashlib import sha256
from typing import Any

from msgspec import convert
from msgspec.json import decode
from msgspec.structs import replace

from tokenwire.core.events import CallExtra
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Message, SignedReasoning, ToolCall
from tokenwire.wire.values import dumps

MAX_BYTES = 64 * 2**20
MAX_BYTES_PER_CALLER = 16 * 2**20
# Another server may take the upstream's place, so what it refused is offered again now and then.
FALLBACK_SECONDS = 600.0
_ENTRY_OVERHEAD = 256


class _CallerEntries:
    def __init__(self) -> None:
        self.entries: OrderedDict[bytes, bytes] = OrderedDict()
        self.size = 0


class TranslationCache:
    """JSON values by caller and key. What was used longest ago goes first."""

    def __init__(self, limit: int = MAX_BYTES, caller_limit: int = MAX_BYTES_PER_CALLER) -> None:
        self._limit = limit
        self._caller_limit = caller_limit
        self._callers: OrderedDict[bytes, _CallerEntries] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()  # Large requests and answers are translated on threads.

    def get(self, caller: bytes, key: bytes) -> Any:
        with self._lock:
            held = self._callers.get(caller)
            if held is None or (data := held.entries.get(key)) is None:
                return None
            self._callers.move_to_end(caller)
            held.entries.move_to_end(key)
        return decode(data)

    def put(self, caller: bytes, key: bytes, value: Any) -> None:
        """Store a value. None forgets the key, and so does a value that could never fit."""
        data = dumps(value)
        size = len(data) + _ENTRY_OVERHEAD
        with self._lock:
            if caller in self._callers and key in self._callers[caller].entries:
                self._forget(caller, key)
            if value is None or size > self._caller_limit:
                return
            held = self._callers.setdefault(caller, _CallerEntries())
            self._callers.move_to_end(caller)
            held.entries[key] = data
            held.size += size
            self._size += size
            while held.size > self._caller_limit or self._size > self._limit:
                owner = caller if held.size > self._caller_limit else next(iter(self._callers))
                self._forget(owner, next(iter(self._callers[owner].entries)))

    def _forget(self, caller: bytes, key: bytes) -> None:
        held = self._callers[caller]
        size = len(held.entries.pop(key)) + _ENTRY_OVERHEAD
        held.size -= size
        self._size -= size
        if not held.entries:
            del self._callers[caller]


def _questions(messages: list[Message]) -> list[str]:
    """For each message, a digest of the user's last one up to there."""
    digests, digest = [], ""
    for message in messages:
        checkpoint()
        if message.role == "user":
            digest = sha256(dumps(message.text)).hexdigest()
        digests.append(digest)
    return digests


def last_question(messages: list[Message]) -> str:
    return _questions(messages)[-1] if messages else ""


class CallerCache:
    """The entries of a `TranslationCache` that are about one caller and one model."""

    def __init__(self, cache: TranslationCache, credentials: bytes, model: str) -> None:
        self._cache = cache
        self._caller = sha256(credentials).digest()
        self._model = sha256(dumps(model)).hexdigest()

    def keep_extra(self, extra: CallExtra, question: str) -> None:
        """Some servers count from call_0 in every conversation, so the `last_question` tells those apart."""
        fields = {"call": extra.on_call, "message": extra.on_message, "signed": extra.signed}
        has_any = any(fields.values())
        self._put(fields if has_any else None, "call", extra.call_id, extra.name, question)
        self._put(question if has_any else None, "latest question", extra.call_id, extra.name)

    def _extra(self, call: ToolCall, question: str) -> Json:
        # A client may have trimmed or reworded the question since.
        latest = self._get("latest question", call.id, call.name) or ""
        return self._get("call", call.id, call.name, question) or self._get("call", call.id, call.name, latest) or {}

    def with_extras(self, messages: list[Message]) -> list[Message]:
        """The messages, with the vendor fields and the signed reasoning that their calls came with.

        Only the latest use of an id gets them, so no request grows by more than the cache holds.
        """
        seen: set[tuple[str, str]] = set()
        restored = []
        for message, question in zip(reversed(messages), reversed(_questions(messages)), strict=True):
            checkpoint()
            calls, extra, signed = [], message.extra, message.signed
            for call in message.tool_calls:
                checkpoint()
                kept = {} if (call.id, call.name) in seen else self._extra(call, question)
                seen.add((call.id, call.name))
                calls.append(replace(call, extra=kept.get("call", {}) | call.extra))
                extra = kept.get("message", {}) | extra
                signed = signed or convert(kept.get("signed", []), list[SignedReasoning])
            restored.append(replace(message, tool_calls=calls, extra=extra, signed=signed) if calls else message)
        return restored[::-1]

    @property
    def reasoning_field(self) -> str:
        """The field for earlier turns' reasoning. An upstream reads it under the name that it writes it under."""
        return self._get("reasoning") or "reasoning_content"

    def keep_reasoning_field(self, field: str) -> None:
        self._put(field, "reasoning")

    @property
    def output_limit(self) -> int | None:
        """The most tokens that the model writes in one answer, if a refusal has told."""
        limit, until = self._get("output limit") or (None, 0)
        return limit if time.monotonic() < until else None

    def keep_output_limit(self, limit: int) -> None:
        self._put([limit, time.monotonic() + FALLBACK_SECONDS], "output limit")

    def needs_fallback(self, name: str) -> bool:
        return time.monotonic() < float(self._get("fallback", name) or "-inf")

    def keep_fallback(self, name: str) -> None:
        self._put(time.monotonic() + FALLBACK_SECONDS, "fallback", name)

    def _get(self, *key: str) -> Any:
        return self._cache.get(self._caller, self._digest(key))

    def _put(self, value: Any, *key: str) -> None:
        self._cache.put(self._caller, self._digest(key), value)

    def _digest(self, key: tuple[str, ...]) -> bytes:
        return sha256(dumps([self._model, *key])).digest()
