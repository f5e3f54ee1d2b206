"""Builds the kernels for this CPU, once, and loads them."""

import ctypes
import hashlib
import logging
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

_SOURCES = Path(__file__).parent
_FLAGS = ("-O3", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fopenmp", "-fPIC")

logger = logging.getLogger(__name__)


def load() -> ctypes.CDLL | None:
    """The compiled kernels, or None where they are switched off or cannot be built. torch's own then serve."""
    if os.environ.get("DRAFTLINE_KERNELS", "").lower() == "torch":
        return None
    return _load(os.environ.get("CC") or "cc", os.environ.get("DRAFTLINE_CFLAGS") or "-march=native")


def release_threads(library: ctypes.CDLL) -> None:
    """End the OpenMP threads that have worked for this thread, before another takes over the passes.

    With more threads than cores, even idle ones, GNU OpenMP sleeps at every barrier, which can double a pass's time.
    """
    soft_pause = 1
    library.omp_pause_resource_all(soft_pause)


@cache
def _load(compiler: str, machine_flags: str) -> ctypes.CDLL | None:
    try:
        return _built([*shlex.split(compiler), *_FLAGS, *shlex.split(machine_flags)])
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        lines = getattr(error, "stderr", b"").decode(errors="replace").splitlines()
        said = next((line for line in lines if "error" in line), error)
        logger.warning("The fast CPU kernels need a C compiler with OpenMP, so torch's are used instead: %s", said)
        return None


def _built(command: list[str]) -> ctypes.CDLL:
    # The compiler's macros name its version and what this CPU can do: a cache may be shared by unlike machines.
    macros = subprocess.run([*command, "-E", "-dM", "-x", "c", os.devnull], capture_output=True, check=True).stdout
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]")))
    digest = hashlib.sha256(b"".join([*sorted(macros.splitlines()), sources, shlex.join(command).encode()])).hexdigest()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "draftline"
    kept = folder / f"kernels-{digest[:24]}.so"
    if kept.exists():
        return ctypes.CDLL(str(kept))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch, can_keep = tempfile.TemporaryDirectory(dir=folder), True
    except OSError:
        scratch, can_keep = tempfile.TemporaryDirectory(), False
    with scratch as place:
        fresh = Path(place) / kept.name
        subprocess.run(
            [*command, "-shared", _SOURCES / "kernels.c", "-o", fresh, "-lm"], capture_output=True, check=True
        )
        return ctypes.CDLL(str(fresh.replace(kept) if can_keep else fresh))
