"""Settling: the charge, the receipt and the release of the hold, in one transaction."""

from collections.abc import Sequence
from typing import Any

from draftline.usage.models import Receipt
from draftline_billing.ledger import holds, wallets
from draftline_billing.ledger.journal import Journal, open_journal
from draftline_billing.models import Hold
from draftline_billing.sql import new_row

SWEEP_HOLDS = 500
CHARGED_OUTCOMES = (Receipt.Outcome.COMPLETED, Receipt.Outcome.HUNG_UP)

# The fields of a receipt that its request knows, as JSON. A hold carries them too, in case its gateway dies.
ReceiptFields = dict[str, Any]


def settle(journal: Journal, requests: Sequence[ReceiptFields]) -> list[Receipt]:
    """Settle requests whose holds the journal was opened with. Settling one again returns its first receipt."""
    closed = [fields["request_id"] for fields in requests if fields["request_id"] not in journal.holds]
    receipts = Receipt.objects.in_bulk(closed, field_name="request_id") if closed else {}
    for fields in requests:
        if fields["request_id"] not in receipts:
            receipts[fields["request_id"]] = _settle_one(journal, fields)
    return [receipts[fields["request_id"]] for fields in requests]


def failure(error_code: str) -> ReceiptFields:
    """The fields that overwrite a request's outcome when the platform fails it after all."""
    return {"outcome": Receipt.Outcome.FAILED, "error_code": error_code, "finish_reason": "", "stopped_by": ""}


def _settle_one(journal: Journal, fields: ReceiptFields) -> Receipt:
    hold = journal.holds.get(fields["request_id"])
    if hold is None or hold.lapsed:
        fields = {**fields, **failure("hold_lost")}
    receipt = new_row(Receipt, **fields, admitted_at=hold.created_at if hold else journal.now, settled_at=journal.now)
    worth_nanos = receipt.price.cost_nanos(receipt.tokens)
    owed_nanos = worth_nanos if receipt.outcome in CHARGED_OUTCOMES else 0
    receipt.cost_nanos = holds.settle(journal, receipt.request_id, owed_nanos, description=receipt.model) or 0
    receipt.written_off_nanos = worth_nanos - receipt.cost_nanos
    journal.insert(receipt)
    return receipt


def sweep() -> None:
    """Apply due expiries, and write off the requests whose leases ran out. Gateways and Celery both call this."""
    wallets.apply_what_is_due()
    if lapsed := Hold.objects.filter(lapsed=True)[:SWEEP_HOLDS]:  # whose notes can no longer change
        wallet_ids, hold_ids = {hold.wallet_id for hold in lapsed}, [hold.pk for hold in lapsed]
        with open_journal(wallet_ids, hold_ids, skip_locked=True) as journal:
            settle(journal, [hold.notes for hold in lapsed if hold.pk in journal.holds])
