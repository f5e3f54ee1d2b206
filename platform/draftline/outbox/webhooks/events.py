"""Events."""

from typing import Any


def publish(organisation_id: int, kind: str, data: dict[str, Any], *, key: str) -> None:
    """Queue an event for an organisation's endpoints, once for each `key`."""
