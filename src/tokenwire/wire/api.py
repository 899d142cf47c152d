"""`accumulate`, `repair` and `check`, over saved captures, and iterables and async iterables of bytes."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import Any

from tokenwire.wire import rules
from tokenwire.wire.findings import Finding
from tokenwire.wire.frame import Answer, Api, ApiName, Options, Reader
from tokenwire.wire.framing.framer import Framer
from tokenwire.wire.framing.source import PieceSource
from tokenwire.wire.recognition import Reading
from tokenwire.wire.repair import Repairer

RequestBody = Mapping[str, Any] | None
Pieces = Iterable[bytes] | bytes


def _read(reading: Reading, pieces: Pieces, *, live: bool = False) -> PieceSource:
    source = PieceSource(reading.framer, pieces, live=live)
    for piece in source.pieces(pieces):
        reading.framer.feed(piece)
    _end(reading, source)
    return source


async def _aread(reading: Reading, pieces: AsyncIterable[bytes], *, live: bool = False) -> Exception | None:
    source = PieceSource(reading.framer, pieces, live=live)
    async for piece in source.async_pieces(pieces):
        reading.framer.feed(piece)
    _end(reading, source)
    return source.cause


def _end(reading: Reading, source: PieceSource) -> None:
    if source.refusal:
        reading.reader.give_up(rules.UNREADABLE, source.refusal)
    reading.framer.end(source.how_cut)


class _Folding:
    """A reading whose output is the whole answer."""

    answer: Answer

    def __init__(self, api: ApiName | None, options: Options) -> None:
        self._options = options
        self.reading = Reading(api, options, self._start)

    def _start(self, api: Api, framer: Framer) -> Reader:
        reader, self.answer = api.folding(framer, self._options)
        return reader


def accumulate(
    pieces: Pieces, request: RequestBody = None, *, api: ApiName | None = None, parse_markup: bool = False
) -> dict[str, Any]:
    """The answer that the non-streaming call would have given. Raises `StreamError` if the stream failed."""
    folding = _Folding(api, Options(request, parse_markup=parse_markup))
    cause = _read(folding.reading, pieces).cause
    return folding.answer.result(cause)


async def aaccumulate(
    pieces: AsyncIterable[bytes], request: RequestBody = None, *, api: ApiName | None = None, parse_markup: bool = False
) -> dict[str, Any]:
    """`accumulate`, for an async iterable."""
    folding = _Folding(api, Options(request, parse_markup=parse_markup))
    cause = await _aread(folding.reading, pieces)
    return folding.answer.result(cause)


def repair(
    pieces: Pieces, request: RequestBody = None, *, api: ApiName | None = None, parse_markup: bool = False
) -> Iterator[bytes]:
    """The exact stream, in whole events as they become ready. A stream that failed ends in an error event."""
    yield from repair_with(Repairer(request, api=api, parse_markup=parse_markup), pieces)


def repair_with(repairer: Repairer, pieces: Pieces) -> Iterator[bytes]:
    """`repair`, for a caller that asks the repairer afterwards how the stream ended."""
    source = PieceSource(repairer, pieces)
    yield from filter(None, map(repairer.feed, source.pieces(pieces)))
    if rest := _last_events(repairer, source):
        yield rest


def _last_events(repairer: Repairer, source: PieceSource) -> bytes:
    return repairer.fail(source.refusal, "invalid_stream") if source.refusal else repairer.end(source.how_cut)


async def arepair(
    pieces: AsyncIterable[bytes], request: RequestBody = None, *, api: ApiName | None = None, parse_markup: bool = False
) -> AsyncIterator[bytes]:
    """`repair`, for an async iterable."""
    repairer = Repairer(request, api=api, parse_markup=parse_markup)
    source = PieceSource(repairer, pieces)
    async for piece in source.async_pieces(pieces):
        if events := repairer.feed(piece):
            yield events
    if rest := _last_events(repairer, source):
        yield rest


def _checking(api: ApiName | None, options: Options) -> Reading:
    reading = Reading(api, options, lambda api, framer: api.checking(framer, options))
    reading.framer.watch_tail = True
    return reading


def check(
    pieces: Pieces,
    request: RequestBody = None,
    *,
    live: bool = False,
    api: ApiName | None = None,
    parse_markup: bool = False,
) -> list[Finding]:
    """What is wrong with a stream, one finding per rule. With `live`, JSON lines are a fault and not a way to save."""
    reading = _checking(api, Options(request, live, parse_markup=parse_markup))
    saved = _read(reading, pieces, live=live).saved
    # A saved capture's line endings are its editor's as likely as its server's.
    return [each for each in reading.framer.findings.list() if not (saved and each.rule == rules.SSE_LINE_ENDING.name)]


async def acheck(
    pieces: AsyncIterable[bytes],
    request: RequestBody = None,
    *,
    live: bool = False,
    api: ApiName | None = None,
    parse_markup: bool = False,
) -> list[Finding]:
    """`check`, for an async iterable."""
    reading = _checking(api, Options(request, live, parse_markup=parse_markup))
    await _aread(reading, pieces, live=live)
    return reading.framer.findings.list()
