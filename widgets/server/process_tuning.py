"""Process-wide allocator and garbage-collector settings, for `hmead serve` alone."""

import ctypes
import gc
import sys
from contextlib import suppress

_PR_SET_THP_DISABLE = 41  # <linux/prctl.h>
_SWITCH_INTERVAL_SECONDS = 0.0005  # with the default, each socket write waits 5 ms for the GIL


def disable_huge_pages() -> None:
    """Stop Linux from refilling the trimmed heap to form transparent huge pages."""
    if sys.platform != "linux":
        return
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def configure_interpreter() -> None:
    """Freeze the imported libraries' objects, and leave full collections to the caller."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(700, 10, 2**30)
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)


def trim_heap() -> None:
    """Return glibc's free pages to the operating system."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
