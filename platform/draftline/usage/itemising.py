"""Adds receipts to the sums that statements and "who spent it" read. It is part of rolling them up."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC
from typing import Any

from draftline.usage import labels
from draftline.usage.models import Attribution, MonthlyCharge, Receipt
from draftline.usage.settling import CHARGED_OUTCOMES
from draftline_billing.database import add_to_rows

PRICED_BY = ("key_id", "model", "input_price_nanos", "cached_input_price_nanos", "output_price_nanos")
SUMS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cost_nanos")
CHARGE_SUMS = (*SUMS, "written_off_nanos")
_ATTRIBUTED_BY = ("organisation_id", "period", "starts_on", "key_id", "model_id", "model", "user", "tag")


def add(receipts: Sequence[Receipt]) -> None:
    """The caller holds the roll-ups' lock, and marks them as rolled up in the same transaction."""
    charges: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    shares: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    namer = labels.Namer()
    for receipt in receipts:
        whose, day = receipt.organisation_id, receipt.settled_at.astimezone(UTC).date()
        month, sums = day.replace(day=1), {name: getattr(receipt, name) for name in CHARGE_SUMS} | {"requests": 1}
        if receipt.outcome in CHARGED_OUTCOMES:
            charges[whose, month, *(getattr(receipt, name) for name in PRICED_BY)].update(sums)
        user, tag = (namer.name(whose, month, kind, getattr(receipt, kind)) for kind in ("user", "tag"))
        for period, starts_on in (("day", day), ("month", month)):
            shares[whose, period, starts_on, receipt.key_id, receipt.model_id, receipt.model, user, tag].update(sums)
    add_to_rows(MonthlyCharge, ("organisation_id", "month", *PRICED_BY), ("requests", *CHARGE_SUMS), charges)
    add_to_rows(Attribution, _ATTRIBUTED_BY, ("requests", *SUMS), shares)
    namer.save()
