"""Grants of credit: adding one, revoking one, and taking back a purchase that was refunded or disputed."""

import uuid
from datetime import datetime

from draftline_billing.errors import BillingError
from draftline_billing.ledger import credit_lines
from draftline_billing.ledger.journal import Journal, open_journal
from draftline_billing.models import Grant, LedgerEntry, Wallet
from draftline_billing.money import MAX_AMOUNT_USD, NANOS_PER_USD

# The credit that is taken once a purchase's own has gone. Credit from staff counts as paid.
_TAKEN_IN_ORDER: list[str] = [Grant.Source.PURCHASE, Grant.Source.ADMIN, Grant.Source.PROMO]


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
        journal.credit(wallet, LedgerEntry.Kind.GRANT, amount_nanos, grant, key=key, description=description)
        journal.take_ended_credit(wallet)
    return grant, True


def revoke(grant: Grant) -> bool:
    """Take what is left of a grant: at once, or as the holds on it close. Returns whether this call revoked it.

    An invoiced wallet also owes again any debt that the grant paid as it arrived, or a mistake would cancel its bill.
    """
    if grant.is_purchase:  # a refund that followed would take the same credit again
        raise BillingError("grant_purchased", "Purchased credit cannot be revoked. Refund its payment in Stripe.")
    with open_journal([grant.wallet_id]) as journal:
        wallet = journal.wallets[grant.wallet_id]
        grant = journal.grant(wallet, grant.pk)
        if grant.has_ended(journal.now):
            return False
        grant.revoked_at = journal.now
        journal.take_ended_credit(wallet)
        if nanos := debt_to_restore(wallet, grant):
            key = f"{LedgerEntry.Kind.REVOCATION}:{grant.pk}:debt"
            credit_lines.charge(journal, wallet, LedgerEntry.Kind.REVOCATION, nanos, key, grant.description)
    return True


def take_back(grant: Grant, *, refunded_nanos: int, disputed_nanos: int) -> None:
    """Bring what refunds and disputes have taken of a grant to these running totals, in either direction.

    They are totals, so it does not matter how often or in what order they are reported. Together they never take
    more than was granted, and a refund counts first. They may take a balance below zero, or past its line.
    """
    refunded_nanos = max(0, min(refunded_nanos, grant.amount_nanos))
    disputed_nanos = max(0, min(disputed_nanos, grant.amount_nanos - refunded_nanos))
    with open_journal([grant.wallet_id]) as journal:
        wallet = journal.wallets[grant.wallet_id]
        grant = journal.grant(wallet, grant.pk)
        changes = {
            LedgerEntry.Kind.REFUND: refunded_nanos - grant.refunded_nanos,
            LedgerEntry.Kind.DISPUTE: disputed_nanos - grant.disputed_nanos,
        }
        grant.refunded_nanos, grant.disputed_nanos = refunded_nanos, disputed_nanos
        # Giving back comes first, so that a dispute that turns into a refund makes no debt on the way.
        for kind, nanos in sorted(changes.items(), key=lambda change: change[1]):
            if nanos:
                _post_reversal(journal, grant, kind, nanos)
        journal.take_ended_credit(wallet)


def debt_to_restore(wallet: Wallet, grant: Grant) -> int:
    """What revoking a grant takes beyond what is left of it."""
    if not wallet.is_invoiced:
        return 0
    entries = LedgerEntry.objects.filter(wallet=grant.wallet_id).exclude(kind=LedgerEntry.Kind.CHARGE)
    arrival = entries.get(kind=LedgerEntry.Kind.GRANT, grant_shares__0__0=grant.pk)
    return int(arrival.amount_nanos - arrival.grant_shares[0][1])


def _post_reversal(journal: Journal, grant: Grant, kind: LedgerEntry.Kind, taken_nanos: int) -> None:
    wallet = journal.wallets[grant.wallet_id]
    key = f"{kind}:{grant.pk}:{uuid.uuid4().hex}"
    if taken_nanos > 0:
        wallet.taken_back_nanos += taken_nanos
        payers = sorted(
            journal.grants(wallet), key=lambda each: (each is not grant, _TAKEN_IN_ORDER.index(each.source))
        )
        journal.debit(wallet, kind, taken_nanos, payers, key=key, description=grant.description)
    else:
        journal.credit(wallet, kind, -taken_nanos, grant, key=key, description=f"Given back: {grant.description}"[:200])
