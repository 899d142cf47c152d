"""Accumulating event by event, with news of what each one did."""

from collections.abc import Mapping
from typing import Any, Protocol

from tokenwire.core.json import Json
from tokenwire.wire.errors import StreamError
from tokenwire.wire.evidence import Evidence
from tokenwire.wire.failures import own_error
from tokenwire.wire.frame import Accumulation, ApiName, Options
from tokenwire.wire.framing.keep_alives import is_keep_alive
from tokenwire.wire.updates import Update
from tokenwire.wire.values import TooLarge, copied


class _Model(Protocol):
    def model_dump(self, *, exclude_unset: bool, by_alias: bool, warnings: bool) -> dict[str, Any]: ...


class Accumulator:
    """Builds the answer from parsed chunks or events, repairing them as `repair` would."""

    def __init__(
        self, request: Mapping[str, Any] | None = None, *, api: ApiName | None = None, parse_markup: bool = False
    ) -> None:
        """Without `api`, the first event that only one API has decides."""
        self._options = Options(request, parse_markup=parse_markup)
        self._evidence = Evidence(api, request)
        self._early: list[Json] = []
        self._inner: Accumulation | None = None

    def add(self, chunk: Mapping[str, Any] | _Model) -> list[Update]:
        """Take a dict or an SDK's object, and return what it did. Raises `StreamError` on an error."""
        if not isinstance(chunk, Mapping):
            if not hasattr(chunk, "model_dump"):
                raise TypeError(f"Expected a dict or a chunk object, not {type(chunk).__name__}.")
            chunk = chunk.model_dump(exclude_unset=True, by_alias=True, warnings=False)
        if self._inner:
            return self._inner.add(chunk)
        try:
            event = copied(chunk)
        except TooLarge:
            return self._begin()[0].add(chunk)  # The reader names the limit.
        if not is_keep_alive(event):
            self._early.append(event)
        self._evidence.add(event)
        return self._begin()[1] if self._evidence.decided else []

    def _begin(self) -> tuple[Accumulation, list[Update]]:
        if refusal := self._evidence.refusal():
            raise StreamError(own_error(refusal, "invalid_stream"), self.snapshot())
        inner = self._inner = self._evidence.api.accumulating(self._options)
        early, self._early = self._early, []
        return inner, [update for event in early for update in inner.add(event)]

    def end(self, *, done: bool = False) -> list[Update]:
        """Say that no more will come, and get what was still open. Raises `StreamError` if the stream is cut short.

        Pass `done` if you saw `[DONE]`: only that tells a server that sends no finish reason from a dead one.
        """
        inner, updates = (self._inner, []) if self._inner else self._begin()
        return updates + inner.end(done=done)

    def result(self) -> dict[str, Any]:
        """End the stream if that is still to do, and return the whole answer."""
        self.end()
        return self.snapshot()

    def snapshot(self) -> dict[str, Any]:
        """The answer so far. How it finished, and its usage, appear once the stream has ended."""
        return (self._inner or self._evidence.api.accumulating(self._options)).snapshot()
