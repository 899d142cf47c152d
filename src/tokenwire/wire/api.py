"""`accumulate`, `repair` and `check`, over iterables and async iterables of bytes."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tokenwire.wire.asked import Asked
from tokenwire.wire.findings import Finding
from tokenwire.wire.fold import Fold
from tokenwire.wire.lints import Linter
from tokenwire.wire.reader import Reader
from tokenwire.wire.repair import Repairer

Request = Mapping[str, Any] | None


class Folding:
    """A reader whose output is the whole answer."""

    def __init__(self, request: Request, *, live: bool = False, fold: Fold | None = None) -> None:
        self.fold = fold or Fold()
        # A whole answer has its usage, whether or not the stream was asked for it.
        asked = replace(Asked.read(request), usage=None, length_on_last_token=False)
        self.reader = Reader(self.fold, asked, live=live, runs=None if fold else self.fold)

    def read_value(self, value: Any) -> None:
        self.reader.chunk(value, None)

    def result(self) -> dict[str, Any]:
        self.reader.framer.end(None)
        return self.fold.result()


def _describe(cause: BaseException | None) -> str | None:
    return f"Reading the stream failed with {type(cause).__name__}: {cause}" if cause else None


class _Source:
    """The caller's pieces. If their iterator raises, the stream has been cut, and `cause` says how."""

    def __init__(self, reader: Reader | Repairer) -> None:
        self.cause: Exception | None = None
        self._reader = reader

    def pieces(self, pieces: Iterable[bytes] | bytes) -> Iterator[bytes]:
        iterator = iter([pieces] if isinstance(pieces, bytes | bytearray) else pieces)
        while not self._reader.ended:
            try:
                piece = next(iterator)
            except StopIteration:
                return
            except Exception as error:
                self.cause = error
                return
            yield _as_bytes(piece)

    async def async_pieces(self, pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        iterator = aiter(pieces)
        while not self._reader.ended:
            try:
                piece = await anext(iterator)
            except StopAsyncIteration:
                return
            except Exception as error:
                self.cause = error
                return
            yield _as_bytes(piece)


def _as_bytes(piece: object) -> bytes:
    if isinstance(piece, bytes | bytearray | memoryview):
        return bytes(piece)
    raise TypeError(f"Expected pieces of bytes, not {type(piece).__name__}. For parsed chunks, use Accumulator.")


def _read(reader: Reader, pieces: Iterable[bytes] | bytes) -> Exception | None:
    source = _Source(reader)
    for piece in source.pieces(pieces):
        reader.framer.feed(piece)
    reader.framer.end(_describe(source.cause))
    return source.cause


async def _aread(reader: Reader, pieces: AsyncIterable[bytes]) -> Exception | None:
    source = _Source(reader)
    async for piece in source.async_pieces(pieces):
        reader.framer.feed(piece)
    reader.framer.end(_describe(source.cause))
    return source.cause


def accumulate(pieces: Iterable[bytes] | bytes, request: Request = None) -> dict[str, Any]:
    """The answer that the non-streaming call would have given. Raises `StreamError` if the stream failed."""
    folding = Folding(request)
    return folding.fold.result(_read(folding.reader, pieces))


async def aaccumulate(pieces: AsyncIterable[bytes], request: Request = None) -> dict[str, Any]:
    """`accumulate`, for an async iterable."""
    folding = Folding(request)
    return folding.fold.result(await _aread(folding.reader, pieces))


def repair(pieces: Iterable[bytes] | bytes, request: Request = None) -> Iterator[bytes]:
    """The exact stream, in whole events as they become ready. A stream that failed ends in an error event."""
    repairer = Repairer(request)
    source = _Source(repairer)
    yield from filter(None, map(repairer.feed, source.pieces(pieces)))
    if rest := repairer.end(_describe(source.cause)):
        yield rest


async def arepair(pieces: AsyncIterable[bytes], request: Request = None) -> AsyncIterator[bytes]:
    """`repair`, for an async iterable."""
    repairer = Repairer(request)
    source = _Source(repairer)
    async for piece in source.async_pieces(pieces):
        if events := repairer.feed(piece):
            yield events
    if rest := repairer.end(_describe(source.cause)):
        yield rest


def _checker(request: Request, live: bool) -> Reader:
    linter = Linter()
    reader = Reader(linter, Asked.read(request), live=live)
    linter.findings = reader.findings
    return reader


def check(pieces: Iterable[bytes] | bytes, request: Request = None, *, live: bool = False) -> list[Finding]:
    """What is wrong with a stream, one finding per rule. With `live`, JSON lines are a fault and not a way to save."""
    _read(reader := _checker(request, live), pieces)
    return reader.findings.list()


async def acheck(pieces: AsyncIterable[bytes], request: Request = None, *, live: bool = False) -> list[Finding]:
    """`check`, for an async iterable."""
    await _aread(reader := _checker(request, live), pieces)
    return reader.findings.list()
