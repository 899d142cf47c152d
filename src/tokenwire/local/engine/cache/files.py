"""The file that holds one conversation on disk.

It is named `KEY-HASH.v1`, where `KEY` stands for the model's settings and `HASH` for the conversation. Version 1 is:

    preamble   16 bytes of magic, then the version, the header's length and its CRC-32, as little-endian 32-bit numbers
    header     `_Header` as a MessagePack map. `tokens` holds little-endian 32-bit ids, which for an image are negative,
               and `history_length` counts the tokens that the next turn will repeat
    blocks     llama.cpp's saved states, in the header's order
"""

import os
import struct
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from msgspec import Struct, msgpack

from tokenwire.local.batch import State
from tokenwire.local.engine.cache.entry import Entry

VERSION = 1
_MAGIC = b"tokenwire cache\0"
_PREAMBLE = struct.Struct("<16sIII")
"""The magic, the version, and the header's length and CRC-32."""


class _Block(Struct):
    length: int
    """The tokens that it stands for."""
    size: int
    crc: int


class _Header(Struct):
    key: str
    tokens: bytes
    history_length: int
    state: _Block
    checkpoints: list[_Block] | None


def write(file: IO[bytes], key: str, entry: Entry) -> None:
    states = [(len(entry.tokens), entry.state), *(entry.checkpoints or {}).items()]
    whole, *partial = (_Block(length, len(state), zlib.crc32(state)) for length, state in states)
    tokens, checkpoints = entry.tokens.astype("<i4").tobytes(), None if entry.checkpoints is None else partial
    header = msgpack.encode(_Header(key, tokens, entry.history_length, whole, checkpoints))
    file.write(_PREAMBLE.pack(_MAGIC, VERSION, len(header), zlib.crc32(header)) + header)
    for _, state in states:
        file.write(state)


def read(path: Path, key: str, *, with_states: bool) -> Entry:
    """Read an entry, or only what a prompt is compared with. A file that is not right raises `ValueError`."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        magic, version, length, crc = _PREAMBLE.unpack(file.read(_PREAMBLE.size).ljust(_PREAMBLE.size))
        if (magic, version) != (_MAGIC, VERSION) or length > size or zlib.crc32(data := file.read(length)) != crc:
            raise ValueError("its header is damaged")
        header = msgpack.decode(data, type=_Header)
        blocks = [header.state, *(header.checkpoints or ())]
        if header.key != key or file.tell() + sum(block.size for block in blocks) != size:
            raise ValueError("it is cut short, or is another model's")
        state, *partial = (_read_block(file, block) if with_states else b"" for block in blocks)
    checkpoints = {block.length: each for block, each in zip(blocks[1:], partial, strict=True)}
    tokens = np.frombuffer(header.tokens, "<i4")
    return Entry(tokens, header.history_length, None if header.checkpoints is None else checkpoints, state)


def _read_block(file: IO[bytes], block: _Block) -> State:
    if zlib.crc32(state := file.read(block.size)) != block.crc:
        raise ValueError("its state is damaged")
    return state
