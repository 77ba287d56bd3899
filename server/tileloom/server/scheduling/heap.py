"""Giving freed memory back to the system."""

import ctypes

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim_heap() -> None:
    """glibc keeps what each thread has freed for that thread alone, so large calls would add up across threads."""
    if _TRIM:
        _TRIM(0)
