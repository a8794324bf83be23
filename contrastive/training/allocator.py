"""Telling glibc to reuse a step's memory rather than hand it back to the system."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Spare each step the page faults of mapping its activations anew. Elsewhere, do nothing."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that glibc allows
        mallopt(M_TRIM_THRESHOLD, 2**30)
