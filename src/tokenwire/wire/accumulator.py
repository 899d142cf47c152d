"""Accumulating event by event, with news of what each one did."""

from collections.abc import Mapping
from typing import Any, Protocol

from tokenwire.wire.apis import APIS, named
from tokenwire.wire.frame import ApiName, Options
from tokenwire.wire.updates import Update


class _Model(Protocol):
    def model_dump(self, *, exclude_unset: bool, by_alias: bool, warnings: bool) -> dict[str, Any]: ...


class Accumulator:
    """Builds the answer from parsed chunks or events, repairing them as `repair` would."""

    def __init__(
        self, request: Mapping[str, Any] | None = None, *, api: ApiName | None = None, parse_markup: bool = False
    ) -> None:
        self._inner = (named(api) or APIS["chat"]).accumulating(Options(request, parse_markup=parse_markup))

    def add(self, chunk: Mapping[str, Any] | _Model) -> list[Update]:
        """Take a dict or an SDK's object, and return what it did. Raises `StreamError` on an error."""
        if not isinstance(chunk, Mapping):
            if not hasattr(chunk, "model_dump"):
                raise TypeError(f"Expected a dict or a chunk object, not {type(chunk).__name__}.")
            chunk = chunk.model_dump(exclude_unset=True, by_alias=True, warnings=False)
        return self._inner.add(chunk)

    def end(self, *, done: bool = False) -> list[Update]:
        """Say that no more will come, and get what was still open. Raises `StreamError` if the stream is cut short.

        Pass `done` if you saw `[DONE]`: only that tells a server that sends no finish reason from a dead one.
        """
        return self._inner.end(done=done)

    def result(self) -> dict[str, Any]:
        """End the stream if that is still to do, and return the whole answer."""
        self.end()
        return self.snapshot()

    def snapshot(self) -> dict[str, Any]:
        """The answer so far. How it finished, and its usage, appear once the stream has ended."""
        return self._inner.snapshot()
