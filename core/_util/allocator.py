"""Tunes the C library's memory allocator. It affects the whole process, so only `sr` and its workers use it."""

import ctypes
import platform

# The numbers of mallopt's parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1  # Free memory is returned to the system only once there is this much of it.
_M_TOP_PAD = -2  # This much extra is requested whenever the heap grows.
_M_MMAP_THRESHOLD = -3  # Smaller blocks come from the heap, where they can be reused.

_MEGABYTES = {_M_TRIM_THRESHOLD: 256, _M_TOP_PAD: 64, _M_MMAP_THRESHOLD: 32}


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory for reuse.

    Every batch allocates and frees the same few megabytes. By default glibc hands them back to the system each time,
    and getting them again takes a third of the time of `sr apply`.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    for parameter, megabytes in _MEGABYTES.items():
        ctypes.CDLL(None).mallopt(parameter, megabytes << 20)
