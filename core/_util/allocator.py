"""Keeping freed memory, in the processes that are this package's own."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """Every batch allocates and frees the same few megabytes. By default glibc hands them back to the system each
    time, and faulting them in again takes a third of `apply`."""
    if platform.libc_ver()[0] == "glibc":
        for setting, megabytes in {_TRIM_THRESHOLD: 256, _TOP_PAD: 64, _MMAP_THRESHOLD: 32}.items():
            ctypes.CDLL(None).mallopt(setting, megabytes << 20)
