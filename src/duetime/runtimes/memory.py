"""Gives freed memory back to the system. glibc would keep it, in the arena of whichever thread loaded."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim() -> None:
    if _trim is not None:
        _trim(ctypes.c_size_t(0))  # ctypes frees the GIL
