"""Django's storage in a folder, which only this user can read."""

import os
from pathlib import Path
from typing import Any

from django.core.files.storage import FileSystemStorage


class Folder(FileSystemStorage):
    failures: tuple[type[Exception], ...] = (OSError,)

    def __init__(self, location: str) -> None:
        super().__init__(location, file_permissions_mode=0o600, directory_permissions_mode=0o700)

    def __str__(self) -> str:
        return f"the folder {self.location}"

    def save(self, name: str | None, content: Any, max_length: int | None = None) -> str:
        """Also waits for the disk: once a batch's results are stored, they are the only copy."""
        saved = super().save(name, content, max_length)
        for path in (Path(self.path(saved)), *Path(self.path(saved)).parents[:2]):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return saved

    def read(self, name: str, start: int, size: int) -> bytes:
        with self.open(name) as content:
            return os.pread(content.fileno(), size, start)
