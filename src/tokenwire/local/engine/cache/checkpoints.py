"""Choosing where to keep checkpoints.

A recurrent state cannot be wound back, and a sliding window has forgotten what came before it. Such a model can only
reuse a prompt up to a point at which that part of its state was saved. A conversation has room for a few such points.
"""

from collections.abc import Collection

_BYTES_PER_CONVERSATION = 256 * 2**20
_FEWEST, _MOST = 4, 24
# A prompt may also part from this one inside a message, as with another question about the same document.
_DISTANCES_FROM_THE_END = (32, 96, 256, 768, 2048, 6144, 16384)
# A checkpoint this many tokens further from the end is taken to be half as likely to be wanted.
_RECENT = 1024
_MOST_CANDIDATES = 64


def checkpoints_per_conversation(checkpoint_bytes: int) -> int:
    return min(max(_BYTES_PER_CONVERSATION // max(checkpoint_bytes, 1), _FEWEST), _MOST)


def choose(existing: Collection[int], start: int, end: int, needed: list[int], turns: list[int], room: int) -> set[int]:
    """The lengths to hold checkpoints at, once a prompt has been computed from `start` to `end`.

    `needed` come first. Among the ends of `turns`, and those that exist, the ones that would spare least go.
    """
    inside = [end - distance for distance in _DISTANCES_FROM_THE_END]
    inside = [length for length in inside if all(not 0 <= length - turn < (end - length) / 2 for turn in turns)]
    spread = turns[:: len(turns) // _MOST_CANDIDATES + 1] + turns[-4:]
    lengths = sorted({*existing, *(each for each in (*needed, *spread, *inside) if max(start, 1) <= each <= end)})

    def worth(index: int) -> tuple[bool, float]:
        length, before = lengths[index], lengths[index - 1] if index else 0
        likelihood = (0.25 if length in inside else 1) / (end - length + _RECENT)
        return length in needed, (length - before) * likelihood

    while len(lengths) > room:
        del lengths[min(range(len(lengths)), key=worth)]
    return set(lengths)
