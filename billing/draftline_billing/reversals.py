"""Refunds and disputes of a purchase: the only things that can take a balance below zero."""

import uuid

from draftline_billing.journal import Journal, open_journal
from draftline_billing.models import Grant, LedgerEntry

# The credit that is taken once a purchase's own has gone. Credit from staff counts as paid.
_ORDER: list[str] = [Grant.Source.PURCHASE, Grant.Source.ADMIN, Grant.Source.PROMO]


def match(grant: Grant, *, refunded_nanos: int, disputed_nanos: int) -> None:
    """Bring what has been taken back of a grant to these running totals, in either direction.

    Totals, not changes, so that it does not matter how often or in what order news of them comes. Together they
    never take more than was granted; a refund counts first.
    """
    refunded_nanos = max(0, min(refunded_nanos, grant.amount_nanos))
    disputed_nanos = max(0, min(disputed_nanos, grant.amount_nanos - refunded_nanos))
    with open_journal([grant.wallet_id]) as journal:
        grant = journal.grant(grant.pk)
        changes = {
            LedgerEntry.Kind.REFUND: refunded_nanos - grant.refunded_nanos,
            LedgerEntry.Kind.DISPUTE: disputed_nanos - grant.disputed_nanos,
        }
        grant.refunded_nanos, grant.disputed_nanos = refunded_nanos, disputed_nanos
        # Giving back comes first, so that a dispute that turns into a refund makes no debt on the way.
        for kind, nanos in sorted(changes.items(), key=lambda change: change[1]):
            if nanos:
                _move(journal, grant, kind, nanos)
        journal.take_ended_credit(journal.wallets[grant.wallet_id])


def _move(journal: Journal, grant: Grant, kind: LedgerEntry.Kind, taken_nanos: int) -> None:
    wallet = journal.wallets[grant.wallet_id]
    key = f"{kind}:{grant.pk}:{uuid.uuid4().hex}"
    if taken_nanos > 0:
        wallet.taken_back_nanos += taken_nanos
        payers = sorted(journal.grants(wallet), key=lambda each: (each is not grant, _ORDER.index(each.source)))
        journal.debit(wallet, kind, taken_nanos, payers, key=key, description=grant.description)
    else:
        journal.credit(wallet, kind, -taken_nanos, grant, key=key, description=f"Given back: {grant.description}"[:200])
