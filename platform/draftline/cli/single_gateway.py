from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from draftline.core import data_dir, environment
from draftline.core.errors import DraftlineError


@contextmanager
def claim() -> Iterator[None]:
    """The embedded database serves one gateway process. Refuse to be a second."""
    if environment.text("DATABASE_URL"):
        yield
        return
    try:
        lock = FileLock(data_dir.path() / "gateway.lock").acquire(timeout=0)
    except Timeout:
        raise DraftlineError(
            f"Draftline is already running on the data folder {data_dir.path()}. Stop it, or use another --data-dir."
        ) from None
    with lock:
        yield
