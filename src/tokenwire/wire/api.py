"""`accumulate`, `repair` and `check`, over saved captures, and iterables and async iterables of bytes."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tokenwire.wire import rules
from tokenwire.wire.budget import MAX_HELD_BYTES
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.fold import Fold
from tokenwire.wire.chat.lints import Linter
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.chat.repair import Repairer
from tokenwire.wire.findings import Finding
from tokenwire.wire.framing.source import PieceSource

RequestBody = Mapping[str, Any] | None


class Folding:
    """A reader whose output is the whole answer."""

    def __init__(
        self,
        request: RequestBody,
        *,
        live: bool = False,
        fold: Fold | None = None,
        max_held_bytes: int = MAX_HELD_BYTES,
    ) -> None:
        self.fold = fold or Fold()
        # A whole answer has its usage, whether or not the stream was asked for it.
        asked = replace(Asked.read(request), usage=None, length_on_last_token=False)
        self.reader = Reader(
            self.fold, asked, live=live, runs=None if fold else self.fold, max_held_bytes=max_held_bytes
        )

    def result(self) -> dict[str, Any]:
        self.reader.framer.end(None)
        return self.fold.result()


def _read(reader: Reader, pieces: Iterable[bytes] | bytes, *, live: bool = False) -> PieceSource:
    source = PieceSource(reader, pieces, live=live)
    for piece in source.pieces(pieces):
        reader.framer.feed(piece)
    if source.refusal:
        reader.give_up(rules.UNREADABLE, source.refusal)
    reader.framer.end(source.how_cut)
    return source


async def _aread(reader: Reader, pieces: AsyncIterable[bytes], *, live: bool = False) -> Exception | None:
    source = PieceSource(reader, pieces, live=live)
    async for piece in source.async_pieces(pieces):
        reader.framer.feed(piece)
    reader.framer.end(source.how_cut)
    return source.cause


def accumulate(pieces: Iterable[bytes] | bytes, request: RequestBody = None) -> dict[str, Any]:
    """The answer that the non-streaming call would have given. Raises `StreamError` if the stream failed."""
    folding = Folding(request)
    return folding.fold.result(_read(folding.reader, pieces).cause)


async def aaccumulate(pieces: AsyncIterable[bytes], request: RequestBody = None) -> dict[str, Any]:
    """`accumulate`, for an async iterable."""
    folding = Folding(request)
    return folding.fold.result(await _aread(folding.reader, pieces))


def repair(pieces: Iterable[bytes] | bytes, request: RequestBody = None) -> Iterator[bytes]:
    """The exact stream, in whole events as they become ready. A stream that failed ends in an error event."""
    yield from repair_with(Repairer(request), pieces)


def repair_with(repairer: Repairer, pieces: Iterable[bytes] | bytes) -> Iterator[bytes]:
    """`repair`, for a caller that asks the repairer afterwards how the stream ended."""
    source = PieceSource(repairer, pieces)
    yield from filter(None, map(repairer.feed, source.pieces(pieces)))
    if rest := repairer.fail(source.refusal, "invalid_stream") if source.refusal else repairer.end(source.how_cut):
        yield rest


async def arepair(pieces: AsyncIterable[bytes], request: RequestBody = None) -> AsyncIterator[bytes]:
    """`repair`, for an async iterable."""
    repairer = Repairer(request)
    source = PieceSource(repairer, pieces)
    async for piece in source.async_pieces(pieces):
        if events := repairer.feed(piece):
            yield events
    if rest := repairer.end(source.how_cut):
        yield rest


def _checker(request: RequestBody, live: bool) -> Reader:
    linter = Linter()
    reader = Reader(linter, Asked.read(request), live=live)
    linter.findings = reader.findings
    return reader


def check(pieces: Iterable[bytes] | bytes, request: RequestBody = None, *, live: bool = False) -> list[Finding]:
    """What is wrong with a stream, one finding per rule. With `live`, JSON lines are a fault and not a way to save."""
    source = _read(reader := _checker(request, live), pieces, live=live)
    # A saved capture's line endings are its editor's as likely as its server's.
    return [each for each in reader.findings.list() if not (source.saved and each.rule == rules.SSE_LINE_ENDING.name)]


async def acheck(pieces: AsyncIterable[bytes], request: RequestBody = None, *, live: bool = False) -> list[Finding]:
    """`check`, for an async iterable."""
    await _aread(reader := _checker(request, live), pieces, live=live)
    return reader.findings.list()
