"""Settings of the interpreter and the allocator, for a process in which no request may hold up another."""

import ctypes
import gc
import platform
import sys
import threading
import time

# A request takes the GIL dozens of times, and each time would wait 5 ms for a thread that is making a page.
SWITCH_SECONDS = 0.0005
# At Python's 700, the collector scans each short request's objects just before they would be freed anyway.
YOUNG_OBJECTS = 10_000
# glibc raises this by itself as large blocks are freed, up to 32 MB, and then keeps such blocks for good.
MAPPED_BYTES = 512 << 10
TRIM_SECONDS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune() -> None:
    gc.freeze()  # all that start-up made is here to stay, and need not be scanned again and again
    gc.set_threshold(YOUNG_OBJECTS, 1, 60)  # the middle generation stays small, as all wait while it is scanned
    sys.setswitchinterval(SWITCH_SECONDS)
    if platform.libc_ver()[0] == "glibc":
        glibc = ctypes.CDLL(None)
        mallopt = glibc.mallopt
        mallopt(_M_MMAP_THRESHOLD, MAPPED_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 8 * MAPPED_BYTES)
        mallopt(_M_ARENA_MAX, 2)  # or each of Django's threads keeps a heap of its own
        threading.Thread(target=_keep_trimming, args=[glibc], name="trim", daemon=True).start()


def _keep_trimming(glibc: ctypes.CDLL) -> None:
    """Give back the free pages in the middle of the heap. By itself, glibc gives back only those at its end."""
    while True:
        time.sleep(TRIM_SECONDS)
        glibc.malloc_trim(0)
