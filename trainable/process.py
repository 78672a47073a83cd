"""The memory management of a process that bmcount owns: a command or a worker, but never a caller of the Python API."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
MAX_RETAINED_BYTES = 512 * 2**20
THREAD_HEAP_BYTES = 64 * 2**20  # glibc unmaps a thread's empty heap unless the padding is at least its size

_is_owned = False


def configure_owned_process() -> None:
    """Enable `freeze_imports`, and make glibc reuse freed tensors' pages, which each step would fault in again."""
    global _is_owned
    _is_owned = True
    atexit.register(gc.unfreeze)  # Triton's bindings report frozen objects as leaks
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, THREAD_HEAP_BYTES)
        mallopt(M_TRIM_THRESHOLD, MAX_RETAINED_BYTES)
        mallopt(M_TOP_PAD, THREAD_HEAP_BYTES)


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Exclude large imports from garbage collection, which otherwise takes a third of their time.

    Every object that is alive at the end is excluded for good, so use it only while no network is in memory.
    """
    if not _is_owned:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
