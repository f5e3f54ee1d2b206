"""Finding a receipt, and saying what is on it."""

import re
from typing import Any

from draftline.accounts.models import Organisation
from draftline.core.request_ids import REQUEST_PREFIX
from draftline.usage.models import Receipt


def find(organisation: Organisation, any_id: str) -> Receipt | None:
    """By the response's `id` or its `x-request-id`, which end in the same digits."""
    request_id = request_id_in(any_id)
    return organisation.receipts.filter(request_id=request_id).first() if request_id else None


def request_id_in(any_id: str) -> str | None:
    digits = re.fullmatch(r"[a-z_-]*[_-]([0-9a-f]{32})", any_id.strip())
    return REQUEST_PREFIX + digits[1] if digits else None


def speculation(receipt: Receipt) -> dict[str, Any] | None:
    if not receipt.speculation_mode:
        return None
    return {
        "mode": receipt.speculation_mode,
        "steps": receipt.steps,
        "drafted": receipt.drafted,
        "accepted": receipt.accepted,
        "acceptance_length": receipt.acceptance_length,
    }
