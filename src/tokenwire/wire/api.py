"""`accumulate`, `repair` and `check`, over saved captures, and iterables and async iterables of bytes."""

import codecs
import io
import json
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tokenwire.wire import rules
from tokenwire.wire.asked import Asked
from tokenwire.wire.findings import Finding
from tokenwire.wire.fold import Fold
from tokenwire.wire.lints import Linter
from tokenwire.wire.reader import Reader
from tokenwire.wire.repair import Repairer

Request = Mapping[str, Any] | None

_FILES = (bytes, bytearray, io.BufferedReader, io.BytesIO)
_LOOSE_BYTES = re.compile("([\udc80-\udcff]+)")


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


class Saved:
    """Marks pieces as a file's, which an editor may have been at. Other iterables count as a connection's."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._pieces)


class _NotUtf8(Exception):
    """Saved bytes are in an encoding that cannot be known."""


class _Utf8:
    """Pieces as UTF-8, whichever way an editor saved them. Notepad's "Unicode" and PowerShell's `>` are UTF-16."""

    def __init__(self, *, saved: bool) -> None:
        self.as_it_is = False
        """Later pieces need not come here."""
        self._saved = saved
        self._decoder: codecs.IncrementalDecoder | None = None
        self._line = 1
        self._held = bytearray()
        """The first bytes, or all since the first bytes of a character that is not whole yet."""
        self._joiner = codecs.getincrementaldecoder("utf-8")()

    def feed(self, piece: bytes, *, last: bool = False) -> Iterator[bytes]:
        if self._decoder is None:
            self._held += piece
            if len(self._held) < 4 and not last:
                return
            piece, self._held = bytes(self._held), bytearray()
            encoding = json.detect_encoding(piece)
            narrow = encoding.startswith("utf-8")
            self._decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if narrow else "replace")
            if narrow and not self._saved:
                self.as_it_is = True
                yield piece
                return
        text = self._decoder.decode(piece)
        try:
            parts = [text.encode()]
        except UnicodeEncodeError:
            parts = [part.encode(errors="surrogateescape") for part in _LOOSE_BYTES.split(text)]
        for position, part in enumerate(parts):
            yield from self._take(part, loose=position % 2 == 1)
        if last and self._held:
            raise self._refusal()

    def _take(self, data: bytes, *, loose: bool) -> Iterator[bytes]:
        # A server may cut a character across events, and then the loose bytes join up. A code page's do not.
        try:
            self._joiner.decode(data if loose else b"")
        except UnicodeDecodeError:
            raise self._refusal() from None
        if self._joiner.getstate()[0]:
            self._held += data
            return
        if self._held:
            data, self._held = bytes(self._held) + data, bytearray()
        self._line += data.count(b"\n")
        yield data

    def _refusal(self) -> _NotUtf8:
        return _NotUtf8(
            f"Line {self._line} is not UTF-8: the file is in an ANSI code page (save it as UTF-8), "
            "or the server broke a character."
        )


class _Source:
    """The caller's pieces. If their iterator raises, the stream has been cut, and `cause` says how."""

    def __init__(self, reader: Reader | Repairer, pieces: object, *, live: bool = False) -> None:
        self.cause: Exception | None = None
        self.refusal: str | None = None
        """Why the rest cannot be read as text."""
        self.saved = isinstance(pieces, (Saved, *_FILES)) and not live
        self._reader = reader
        self._utf8 = _Utf8(saved=self.saved)
        self._utf8.as_it_is = live

    def pieces(self, pieces: Iterable[bytes] | bytes) -> Iterator[bytes]:
        if isinstance(pieces, _FILES):
            file = pieces if isinstance(pieces, io.IOBase) else io.BytesIO(pieces)
            # Not by lines, which have no limit.
            pieces = iter(partial(file.read1, 2**16), b"")
        iterator, utf8 = iter(pieces), self._utf8
        while not (self._reader.ended or self.refusal):
            try:
                piece = next(iterator)
            except StopIteration:
                break
            except Exception as error:
                self.cause = error
                break
            if utf8.as_it_is:
                yield _as_bytes(piece)
            else:
                yield from self._converted(_as_bytes(piece))
        if not self.refusal:
            yield from self._converted(b"", last=True)

    async def async_pieces(self, pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        iterator, utf8 = aiter(pieces), self._utf8
        while not self._reader.ended:
            try:
                piece = await anext(iterator)
            except StopAsyncIteration:
                break
            except Exception as error:
                self.cause = error
                break
            if utf8.as_it_is:
                yield _as_bytes(piece)
            else:
                for converted in self._converted(_as_bytes(piece)):
                    yield converted
        for converted in self._converted(b"", last=True):
            yield converted

    def _converted(self, piece: bytes, *, last: bool = False) -> Iterator[bytes]:
        try:
            yield from self._utf8.feed(piece, last=last)
        except _NotUtf8 as refusal:
            # What follows the stream's end, such as a shell's prompt, does not matter.
            if not self._reader.ended:
                self.refusal = str(refusal)

    @property
    def how_cut(self) -> str | None:
        cause = self.cause
        return f"Reading the stream failed with {type(cause).__name__}: {cause}" if cause else None


def _as_bytes(piece: object) -> bytes:
    if isinstance(piece, bytes | bytearray | memoryview):
        return bytes(piece)
    raise TypeError(f"Expected pieces of bytes, not {type(piece).__name__}. For parsed chunks, use Accumulator.")


def _read(reader: Reader, pieces: Iterable[bytes] | bytes, *, live: bool = False) -> _Source:
    source = _Source(reader, pieces, live=live)
    for piece in source.pieces(pieces):
        reader.framer.feed(piece)
    if source.refusal:
        reader.give_up(rules.UNREADABLE, source.refusal)
    reader.framer.end(source.how_cut)
    return source


async def _aread(reader: Reader, pieces: AsyncIterable[bytes], *, live: bool = False) -> Exception | None:
    source = _Source(reader, pieces, live=live)
    async for piece in source.async_pieces(pieces):
        reader.framer.feed(piece)
    reader.framer.end(source.how_cut)
    return source.cause


def accumulate(pieces: Iterable[bytes] | bytes, request: Request = None) -> dict[str, Any]:
    """The answer that the non-streaming call would have given. Raises `StreamError` if the stream failed."""
    folding = Folding(request)
    return folding.fold.result(_read(folding.reader, pieces).cause)


async def aaccumulate(pieces: AsyncIterable[bytes], request: Request = None) -> dict[str, Any]:
    """`accumulate`, for an async iterable."""
    folding = Folding(request)
    return folding.fold.result(await _aread(folding.reader, pieces))


def repair(pieces: Iterable[bytes] | bytes, request: Request = None) -> Iterator[bytes]:
    """The exact stream, in whole events as they become ready. A stream that failed ends in an error event."""
    yield from repair_with(Repairer(request), pieces)


def repair_with(repairer: Repairer, pieces: Iterable[bytes] | bytes) -> Iterator[bytes]:
    """`repair`, for a caller that asks the repairer afterwards how the stream ended."""
    source = _Source(repairer, pieces)
    yield from filter(None, map(repairer.feed, source.pieces(pieces)))
    if rest := repairer.fail(source.refusal, "invalid_stream") if source.refusal else repairer.end(source.how_cut):
        yield rest


async def arepair(pieces: AsyncIterable[bytes], request: Request = None) -> AsyncIterator[bytes]:
    """`repair`, for an async iterable."""
    repairer = Repairer(request)
    source = _Source(repairer, pieces)
    async for piece in source.async_pieces(pieces):
        if events := repairer.feed(piece):
            yield events
    if rest := repairer.end(source.how_cut):
        yield rest


def _checker(request: Request, live: bool) -> Reader:
    linter = Linter()
    reader = Reader(linter, Asked.read(request), live=live)
    linter.findings = reader.findings
    return reader


def check(pieces: Iterable[bytes] | bytes, request: Request = None, *, live: bool = False) -> list[Finding]:
    """What is wrong with a stream, one finding per rule. With `live`, JSON lines are a fault and not a way to save."""
    source = _read(reader := _checker(request, live), pieces, live=live)
    # A saved capture's line endings are its editor's as likely as its server's.
    return [each for each in reader.findings.list() if not (source.saved and each.rule == rules.SSE_LINE_ENDING.name)]


async def acheck(pieces: AsyncIterable[bytes], request: Request = None, *, live: bool = False) -> list[Finding]:
    """`check`, for an async iterable."""
    await _aread(reader := _checker(request, live), pieces, live=live)
    return reader.findings.list()
