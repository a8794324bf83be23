"""Memory settings that spare each step its page faults, and each start its garbage collections."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def tune_allocator(for_training: bool = True) -> None:
    """Reuse freed blocks, and use huge pages for the largest. Call it before making any tensor.

    Training makes batches of large views at every step, so it also reuses blocks of that size.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that older versions of glibc allow
        if for_training:
            mallopt(M_MMAP_THRESHOLD, 256 * 2**20)  # which they ignore
        mallopt(M_TRIM_THRESHOLD, 2**30)
    if os.access(HUGE_PAGES, os.R_OK) and "[madvise]" in HUGE_PAGES.read_text():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it once


@contextmanager
def without_collection() -> Iterator[None]:
    """For the first import of torch and Lightning, a third of which goes on looking for garbage."""
    if "pytorch_lightning" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
