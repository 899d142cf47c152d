"""Giving the memory of large bodies and answers back to the system."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Above the 256 KB of one read from a socket, which would otherwise cost two more system calls.
_LARGE_BLOCK = 2**19


def return_large_blocks() -> None:
    """Left alone, glibc raises both thresholds to the largest block freed so far, and every thread keeps that much."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK)
