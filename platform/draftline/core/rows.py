"""Locking, changing and validating a database row."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import Model

from draftline.core.errors import DraftlineError, not_found


def lock(row: Model, *, no_key: bool = True) -> None:
    """Read a row afresh, and keep others from changing it until the transaction ends. They can still refer to it."""
    try:
        row.refresh_from_db(from_queryset=type(row)._default_manager.select_for_update(no_key=no_key))
    except ObjectDoesNotExist:
        raise not_found(f"{row} has just been removed.") from None


def apply(row: Model, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Set and check a row's fields. Returns those that changed, as the audit log takes them."""
    changes = {name: value for name, value in fields.items() if getattr(row, name) != value}
    for name, value in changes.items():
        setattr(row, name, value)
    check_fields(row)
    return {name: str(it) if isinstance(it, Model | datetime) else it for name, it in changes.items()}


def check_fields(row: Model) -> None:
    """Validate a row, and raise the first failure as a `DraftlineError`."""
    try:
        for field in row._meta.concrete_fields:
            if field.editable and isinstance(value := getattr(row, field.attname), str) and not value.isprintable():
                raise ValidationError({field.name: "It cannot hold control characters."})
        row.clean_fields()
        row.clean()
    except ValidationError as error:
        name, [message, *_] = next(iter(error.message_dict.items()))
        name = name.removesuffix("_nanos")
        raise DraftlineError(
            f"The {row._meta.verbose_name}'s {name.replace('_', ' ')}: {message}", param=name
        ) from None
