"""A caller's pieces, from a connection or from a saved capture, as the UTF-8 that the reader takes."""

import codecs
import io
import json
import re
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from functools import partial
from typing import Protocol

_FILES = (bytes, bytearray, io.BufferedReader, io.BytesIO)
_AWS_PRELUDE = 12
_LOOSE_BYTES = re.compile("([\udc80-\udcff]+)")


class _Consumer(Protocol):
    @property
    def ended(self) -> bool: ...

    @property
    def holding(self) -> bool: ...


class _NotUtf8(Exception):
    """Bytes are no text, or are saved in an encoding that cannot be known."""


def _refuse_binary(start: bytes) -> None:
    if start.startswith(b"\x1f\x8b"):
        raise _NotUtf8("This seems to be compressed with gzip. Decompress it, or capture it with `curl --compressed`.")
    # Each message of that format starts with two lengths and their checksum.
    if start[8:_AWS_PRELUDE] == zlib.crc32(start[:8]).to_bytes(4):
        raise _NotUtf8("This seems to be a binary event stream of AWS, such as Bedrock's, and not server-sent events.")


class _Transcoder:
    """Converts pieces to UTF-8, however an editor saved them. Notepad's "Unicode" and PowerShell's `>` are UTF-16."""

    def __init__(self, *, saved: bool) -> None:
        self.passes_through = False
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
            if len(self._held) < (_AWS_PRELUDE if self._held.startswith(b"\0\0") else 4) and not last:
                return
            piece, self._held = bytes(self._held), bytearray()
            _refuse_binary(piece)
            encoding = json.detect_encoding(piece)
            narrow = encoding.startswith("utf-8")
            self._decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if narrow else "replace")
            if narrow and not self._saved:
                self.passes_through = True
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


class PieceSource:
    """Yields a caller's pieces until the reader ends. If their iterator raises, `cause` holds the exception."""

    def __init__(self, reader: _Consumer, pieces: object, *, live: bool = False) -> None:
        self.cause: Exception | None = None
        self.refusal: str | None = None
        """Why the rest cannot be read as text."""
        self.saved = isinstance(pieces, _FILES) and not live
        self._reader = reader
        self._utf8 = _Transcoder(saved=self.saved)
        self._utf8.passes_through = live

    def pieces(self, pieces: Iterable[bytes] | bytes) -> Iterator[bytes]:
        if isinstance(pieces, _FILES):
            file = pieces if isinstance(pieces, io.IOBase) else io.BytesIO(pieces)
            # Not by lines, which have no limit.
            pieces = iter(partial(file.read1, 2**16), b"")
        iterator = iter(pieces)
        while not (self._reader.ended or self.refusal):
            try:
                piece = next(iterator)
            except StopIteration:
                break
            except Exception as error:
                self.cause = error
                break
            if type(piece) is bytes and self._utf8.passes_through:
                yield piece
            else:
                yield from self._as_utf8(piece)
        if not self.refusal:
            yield from self._converted(b"", last=True)

    async def async_pieces(self, pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        iterator = aiter(pieces)
        while not (self._reader.ended or self.refusal):
            try:
                piece = await anext(iterator)
            except StopAsyncIteration:
                break
            except Exception as error:
                self.cause = error
                break
            for converted in self._as_utf8(piece):
                yield converted
        for converted in () if self.refusal else self._converted(b"", last=True):
            yield converted

    def _as_utf8(self, piece: object) -> Iterable[bytes]:
        if not isinstance(piece, bytes | bytearray | memoryview):
            kind = type(piece).__name__
            raise TypeError(f"Expected pieces of bytes, not {kind}. For parsed chunks, use Accumulator.")
        return (bytes(piece),) if self._utf8.passes_through else self._converted(bytes(piece))

    def _converted(self, piece: bytes, *, last: bool = False) -> Iterator[bytes]:
        try:
            yield from self._utf8.feed(piece, last=last)
        except _NotUtf8 as refusal:
            # What follows the stream's end, such as a shell's prompt, does not matter.
            if not (self._reader.ended or self._reader.holding):
                self.refusal = str(refusal)

    @property
    def how_cut(self) -> str | None:
        cause = self.cause
        return f"Reading the stream failed with {type(cause).__name__}: {cause}" if cause else None
