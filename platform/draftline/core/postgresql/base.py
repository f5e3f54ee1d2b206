"""A connection that keeps nothing in its session from one transaction to the next."""

from typing import Any

from django.db.backends.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper):
    def chunked_cursor(self) -> Any:
        """The cursor for `iterator()`. It is the server's only in a transaction: the next may get another session."""
        return super().chunked_cursor() if self.in_atomic_block else self.cursor()
