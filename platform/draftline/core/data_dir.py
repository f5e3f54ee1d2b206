"""The folder that holds what an installation keeps outside PostgreSQL and Redis."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from draftline.core.errors import DraftlineError

SQLITE_FILE = "draftline.sqlite3"


def path() -> Path:
    given = Path(os.environ.get("DRAFTLINE_DATA_DIR") or "~/.draftline")
    try:
        return given.expanduser().absolute()
    except RuntimeError:
        raise DraftlineError(f"There is no home folder for {given}. Give its full path with --data-dir.") from None


def sqlite_path() -> Path:
    return path() / SQLITE_FILE


def worker_key_path() -> Path:
    return path() / "worker_key"


@contextmanager
def lending_worker_key(key: str) -> Iterator[None]:
    """Keep the key of `up`'s worker in a file while it runs, for `doctor` and `pool check` to read."""
    worker_key_path().touch(mode=0o600)
    worker_key_path().write_text(key)
    try:
        yield
    finally:
        worker_key_path().unlink(missing_ok=True)


def stored_secret_key() -> str:
    try:
        return (path() / "secret_key").read_text().strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""


def remember_address(url: str) -> None:
    (path() / "address").write_text(url)


def last_address() -> str:
    """Where the site was last served from this folder, for links made outside a request."""
    try:
        return (path() / "address").read_text()
    except FileNotFoundError:
        return "http://127.0.0.1:8000"


def prepare() -> None:
    """Make the folder and, unless the environment gives one, the secret key."""
    folder = path()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Written aside and then linked, so that processes starting together all read one whole key.
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
            if not os.environ.get("DRAFTLINE_SECRET_KEY") and not stored_secret_key():
                draft.write(secrets.token_urlsafe(48))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, folder / "secret_key")
    except OSError as error:
        if isinstance(error, FileExistsError) and stored_secret_key():
            return
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise DraftlineError(
            f"Cannot write to the data folder {folder}: {cause}. Choose another with --data-dir."
        ) from None
