"""Comparing texts."""


def common_length(one: str, other: str) -> int:
    """The length of the common prefix, found by halving what is still to compare."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low
