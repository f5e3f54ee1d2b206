"""OpenMP's settings for decoding on a CPU."""

import os

# About 50 microseconds. OpenMP's own default is milliseconds, and a pass has hundreds of barriers: on cores that are
# shared, a thread would spin through the very time that the one it waits for needs.
_SPINS = 3000


def limit_spinning() -> None:
    """Make idle threads sleep soon, and not spin. It must be called before torch is imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))
