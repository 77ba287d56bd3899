"""When glibc gives freed memory back to the system. Other C libraries are left as they are."""

import ctypes
import sys
from typing import Any

from tileloom.core.limits import count_cores

_C: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
_IS_GLIBC = hasattr(_C, "gnu_get_libc_version")
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_REUSED_BYTES = 2**24


def reuse_buffers() -> None:
    """For a process of our own: reuse arrays of up to 16 MiB, and give larger ones back at once.

    By default the bound starts low, so a call's arrays are fresh pages, which cost more than their use. It then rises
    with the largest array so far, so a long run's memory creeps up.
    """
    if _IS_GLIBC:
        _C.mallopt(_MMAP_THRESHOLD, _REUSED_BYTES)
        _C.mallopt(_TRIM_THRESHOLD, 2 * _REUSED_BYTES)
        # Each arena keeps spare memory, and by default there are eight to a core.
        _C.mallopt(_ARENA_MAX, count_cores())


def trim_heap() -> None:
    """glibc keeps what each thread has freed for that thread alone, so large calls would add up across threads."""
    if _IS_GLIBC:
        _C.malloc_trim(0)
