"""A line about each recording in a folder that is being written to, and who may see it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from tokenwire.core.errors import SetupError
from tokenwire.core.offload import checkpoint
from tokenwire.recording.folder import NAME, names_in
from tokenwire.recording.format import Exchange
from tokenwire.recording.reading import open_recording


class Summary(Struct, frozen=True):
    name: str
    id: str
    started: datetime
    seconds: float
    method: str
    path: str
    model: str
    status: int | None
    outcome: str
    error: str | None
    fault: bool
    errors: int
    warnings: int


class Entry(NamedTuple):
    summary: Summary
    owner: str
    private: bool


class Index:
    """Reads each manifest once. Only one thread may use it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._entries: dict[str, Entry] = {}

    def newest_first(self, before: str = "") -> Iterator[Entry]:
        """What cannot be read is left out: the size limit may remove a recording at any moment."""
        names: list[str] = []
        with suppress(OSError):
            names = sorted(names_in(self._folder), reverse=True)
        self._entries = entries = {name: self._entries[name] for name in names if name in self._entries}
        for name in names:
            checkpoint()
            if before and name >= before:
                continue
            if name not in entries and NAME.fullmatch(name):
                with suppress(SetupError):
                    entries[name] = _entry(name, open_recording(self._folder / name).exchange)
            if name in entries:
                yield entries[name]


def _entry(name: str, exchange: Exchange) -> Entry:
    severities = [finding.severity for attempt in exchange.attempts for finding in attempt.findings]
    summary = Summary(
        name=name,
        id=exchange.id,
        started=exchange.started,
        seconds=exchange.seconds,
        method=exchange.request.method,
        path=exchange.request.path,
        model=exchange.model,
        status=exchange.response.status if exchange.response else None,
        outcome=exchange.outcome,
        error=exchange.error,
        fault=exchange.fault,
        errors=severities.count("error"),
        warnings=severities.count("warning"),
    )
    return Entry(summary, exchange.owner, exchange.private)
