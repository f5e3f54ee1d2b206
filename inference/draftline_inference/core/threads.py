"""Settings that keep other threads out of decoding's way."""

import os
import sys

# About 50 microseconds. OpenMP's own default is milliseconds, and a pass has hundreds of barriers: on cores that are
# shared, a thread would spin through the very time that the one it waits for needs.
_SPINS = 3000
# A step takes the GIL back about a hundred times, and by default would wait 5 ms each time for a busy thread.
_SWITCH_SECONDS = 50e-6
_NICENESS = 5  # beside a busy decoding thread, this gets a quarter of a core


def limit_spinning() -> None:
    """Make idle threads sleep soon, and not spin. It must be called before torch is imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))


def switch_often() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)


def lower_priority() -> None:
    """Lower the priority of this thread, and of those that it starts. Only on Linux has a thread one of its own."""
    if sys.platform == "linux":
        os.nice(_NICENESS)
