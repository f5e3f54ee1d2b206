"""Locking a row for an edit."""

from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Model

from draftline.core.errors import DraftlineError


def lock(row: Model, *, no_key: bool = True) -> None:
    """Read a row afresh, and keep others from changing it until the transaction ends. They can still refer to it."""
    try:
        row.refresh_from_db(from_queryset=type(row)._default_manager.select_for_update(no_key=no_key))
    except ObjectDoesNotExist:
        raise DraftlineError(f"{row} has just been removed.", status=404, code="not_found") from None
