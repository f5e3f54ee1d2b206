"""Credit arrives as grants."""

from datetime import datetime

from draftline_billing.errors import BillingError
from draftline_billing.journal import open_journal
from draftline_billing.models import Grant, LedgerEntry
from draftline_billing.money import MAX_AMOUNT_USD, NANOS_PER_USD


def add(
    wallet_id: int,
    amount_nanos: int,
    source: Grant.Source,
    *,
    key: str,
    description: str = "",
    expires_at: datetime | None = None,
    is_request_refund: bool = False,
    refund_of_id: int | None = None,
    is_play_money: bool = False,
) -> tuple[Grant, bool]:
    """Add credit, once for each `key`. Returns the grant, and whether this call made it."""
    if not 0 < amount_nanos <= MAX_AMOUNT_USD * NANOS_PER_USD:
        raise BillingError("invalid_amount", f"A grant must be more than zero and at most ${MAX_AMOUNT_USD:,}.")
    key = f"grant:{key}"
    with open_journal([wallet_id]) as journal:
        if earlier := LedgerEntry.objects.filter(idempotency_key=key).first():
            if (earlier.wallet_id, earlier.amount_nanos) != (wallet_id, amount_nanos):
                raise BillingError("idempotency_conflict", "That key was already used for a different grant.")
            return Grant.objects.get(pk=earlier.grant_shares[0][0]), False
        if expires_at is not None and expires_at <= journal.now:
            raise BillingError("invalid_expiry", "That expiry has already passed. Choose a later one, or none.")
        wallet = journal.wallets[wallet_id]
        grant = Grant.objects.create(
            wallet=wallet,
            source=source,
            description=description,
            amount_nanos=amount_nanos,
            remaining_nanos=0,  # the ledger entry fills it
            created_at=journal.now,
            expires_at=expires_at,
            is_request_refund=is_request_refund,
            refund_of_id=refund_of_id,
            is_play_money=is_play_money,
        )
        grant = journal.grant(grant.pk)
        journal.credit(wallet, LedgerEntry.Kind.GRANT, amount_nanos, grant, key=key, description=description)
        journal.take_ended_credit(wallet)
    return grant, True


def revoke(grant: Grant) -> bool:
    """Take what is left of a grant: at once, or as the holds on it close. Returns whether this call revoked it."""
    if grant.is_purchase:  # a refund that followed would take the same credit again
        raise BillingError("grant_purchased", "Purchased credit cannot be revoked. Refund its payment in Stripe.")
    with open_journal([grant.wallet_id]) as journal:
        grant = journal.grant(grant.pk)
        if grant.has_ended(journal.now):
            return False
        grant.revoked_at = journal.now
        journal.take_ended_credit(journal.wallets[grant.wallet_id])
    return True
