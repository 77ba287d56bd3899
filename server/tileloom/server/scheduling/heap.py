"""When glibc gives freed memory back to the system. Other C libraries are left as they are."""

import ctypes

_C = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_C, "gnu_get_libc_version")
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_REUSED_BYTES = 2**24


def reuse_buffers() -> None:
    """For a process of our own. By default a call's arrays are mostly fresh pages, which cost more than their use."""
    if _IS_GLIBC:
        _C.mallopt(_MMAP_THRESHOLD, _REUSED_BYTES)
        _C.mallopt(_TRIM_THRESHOLD, 2 * _REUSED_BYTES)


def trim_heap() -> None:
    """glibc keeps what each thread has freed for that thread alone, so large calls would add up across threads."""
    if _IS_GLIBC:
        _C.malloc_trim(0)
