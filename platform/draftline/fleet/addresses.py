"""Normalises a worker's address, so that the same worker cannot be added twice."""

import re
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError

_MALFORMED = "A worker's address looks like http://host:8001, with no user name, query or spaces."


def normalise_address(typed: str) -> str:
    """Drop what people paste along with an address: spaces round it, a last slash, `/v1`."""
    try:
        parts = urlsplit(typed.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[^!-~]|[@?#]", typed.strip()):
        raise ValidationError(_MALFORMED)
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/').removesuffix('/v1')}"


def validate_address(address: str) -> None:
    if (normal := normalise_address(address)) != address:
        raise ValidationError(f"Write this address as {normal}.")
