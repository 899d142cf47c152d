"""A GGUF file's metadata, read without the engine.

llama.cpp aborts the process on some corrupt files, and the `gguf` package takes seconds to build a large vocabulary.
This reader steps over every array that it is not asked for.
"""

import os
import struct
from pathlib import Path
from typing import BinaryIO

Metadata = dict[str, str | int | float | bool]

_STRING, _ARRAY = 8, 9
# By GGUF's number for each type.
_NUMBERS = {kind: struct.Struct(f"<{code}") for kind, code in enumerate("BbHhIif?  Qqd") if code != " "}
_UINT32, _UINT64 = _NUMBERS[4], _NUMBERS[10]
# Far above any real file, so that a corrupt count or length is not followed through gigabytes of weights.
_MOST_KEYS = 2**16
_MOST_STRINGS = 2**22
_MOST_TEXT_BYTES = 2**26


def read_header(path: Path) -> Metadata:
    """Every key whose value is no array. It is empty for a file that cannot be read: loading that tells why."""
    return _read(path, None)[0]


def read_tokens(path: Path) -> list[str]:
    """The vocabulary as the file spells it, or nothing if the file cannot be read."""
    return _read(path, "tokenizer.ggml.tokens")[1]


def _read(path: Path, array: str | None) -> tuple[Metadata, list[str]]:
    try:
        with path.open("rb") as file:
            return _Reader(file).metadata(array)
    except (OSError, ValueError, KeyError, OverflowError, struct.error):
        return {}, []


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._strings_left = _MOST_STRINGS
        self._text_left = _MOST_TEXT_BYTES

    def metadata(self, array: str | None) -> tuple[Metadata, list[str]]:
        """The keys that hold no array, and the strings of the one named `array`."""
        magic, version, _tensors, count = struct.unpack("<4sIQQ", self._file.read(24))
        if magic != b"GGUF" or version not in (2, 3) or count > _MOST_KEYS:
            raise ValueError("not a GGUF file")
        found: Metadata = {}
        strings: list[str] = []
        for _ in range(count):
            key, kind = self._text(), self._integer(_UINT32)
            if kind == _ARRAY:
                strings += self._array(wanted=key == array)
            elif kind == _STRING:
                found[key] = self._text()
            else:
                (found[key],) = _NUMBERS[kind].unpack(self._file.read(_NUMBERS[kind].size))
        if self._file.tell() > os.fstat(self._file.fileno()).st_size:
            raise ValueError("cut short")
        return found, strings

    def _integer(self, form: struct.Struct) -> int:
        return int(form.unpack(self._file.read(form.size))[0])

    def _text(self) -> str:
        length = self._integer(_UINT64)
        self._text_left -= length
        if self._text_left < 0 or len(data := self._file.read(length)) < length:
            raise ValueError("a text is too long")
        return data.decode(errors="replace")

    def _array(self, *, wanted: bool) -> list[str]:
        kind, count = self._integer(_UINT32), self._integer(_UINT64)
        if kind != _STRING:
            self._file.seek(count * _NUMBERS[kind].size, os.SEEK_CUR)
            return []
        self._strings_left -= count
        if self._strings_left < 0:
            raise ValueError("too many strings")
        if wanted:
            return [self._text() for _ in range(count)]
        read, seek, unpack = self._file.read, self._file.seek, _UINT64.unpack
        for _ in range(count):
            seek(unpack(read(8))[0], os.SEEK_CUR)
        return []
