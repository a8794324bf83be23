"""Sparing each step the page faults of mapping its activations anew. Only Linux needs telling."""

import ctypes
import os
import platform
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def tune_allocator() -> None:
    """Reuse freed blocks, and use huge pages for the largest. Call it before making any tensor."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that glibc allows
        mallopt(M_TRIM_THRESHOLD, 2**30)
    if os.access(HUGE_PAGES, os.R_OK) and "[madvise]" in HUGE_PAGES.read_text():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it once
