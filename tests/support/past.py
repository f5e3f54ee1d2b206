"""Books with a past, on either store."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

THIS_MONTH = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
LAST_MONTH = (THIS_MONTH - timedelta(days=1)).replace(day=1)


@contextmanager
def on_day(day, month=LAST_MONTH):
    """Money moves as if it were that day of the month."""
    with patch("draftline_billing.ledger.journal.clock", lambda: month + timedelta(days=day - 1)):
        yield
