"""Validating text that people type, and formatting a time for a message."""

import unicodedata
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from draftline.core.errors import DraftlineError

MAX_ADDRESS_LENGTH = 254
_MOST_POSTAL_LINES = 8


def one_line(typed: str, *, what: str, max_length: int, param: str = "name") -> str:
    """Tidy the spaces of a name, and refuse what a database or a page cannot hold."""
    return _checked(" ".join(typed.split()), what, max_length, param)


def some_lines(typed: str, *, what: str, max_length: int, param: str) -> str:
    """Like `one_line`, for text that keeps its line breaks."""
    return _checked("\n".join(typed.strip().expandtabs(4).splitlines()), what, max_length, param)


def mail_address(typed: str, *, param: str) -> str:
    email = typed.strip().lower()
    try:
        validate_email(email)
        if is_mailable(email):
            return email
    except ValidationError:
        pass
    raise DraftlineError(f"{typed[:100]!r} is not a mail address.", param=param)


def is_mailable(email: str) -> bool:
    """Whether mail can be sent to an address. Django's own check lets through control characters, and any length."""
    return len(email) <= MAX_ADDRESS_LENGTH and email.isprintable()


def postal_identity(given: Mapping[str, Any]) -> dict[str, str]:
    """Validate whichever of `legal_name`, `address` and `tax_id` are given. Each may be empty."""
    rules = {"legal_name": (one_line, 200), "address": (some_lines, 500), "tax_id": (one_line, 50)}
    clean = {
        name: given[name].strip() and tidy(given[name], what=name.replace("_", " "), max_length=most, param=name)
        for name, (tidy, most) in rules.items()
        if name in given
    }
    if clean.get("address", "").count("\n") >= _MOST_POSTAL_LINES:
        raise DraftlineError(f"The address can have at most {_MOST_POSTAL_LINES} lines.", param="address")
    return clean


def storable(text: str) -> str:
    return text.replace("\0", "\ufffd")  # PostgreSQL cannot store a NUL


def utc_time(at: datetime) -> str:
    return f"{at:%Y-%m-%d at %H:%M} UTC"


def _checked(text: str, what: str, max_length: int, param: str) -> str:
    if not text:
        raise DraftlineError(f"The {what} cannot be empty.", param=param)
    if len(text) > max_length:
        raise DraftlineError(f"The {what} can be at most {max_length} characters long.", param=param)
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text.replace("\n", "")):
        raise DraftlineError(f"The {what} cannot hold control characters.", param=param)
    return text
