"""Finding which credit paid for a request, and refunding it. A refund is a new grant, and the charge stays."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction

from draftline_billing import stripe_mode
from draftline_billing.database import database_now
from draftline_billing.errors import BillingError
from draftline_billing.ledger import grants
from draftline_billing.ledger.holds import CHARGE_KEY_PREFIX
from draftline_billing.models import Grant, LedgerEntry, Wallet

LEAST_LIFETIME = timedelta(days=7)  # a refund that had already expired would be none


class _CreditKind(NamedTuple):
    source: Grant.Source
    expires_at: datetime | None = None
    is_play_money: bool = False
    refund_of_id: int | None = None


@transaction.atomic
def refund(wallet_id: int, request_id: str, *, description: str) -> list[Grant]:
    """Refund a request, once. The credit is of the kind that paid, and expires when that would have.

    So a refund neither makes a promo paid credit nor puts an expiry on a purchase, and a charge that was paid from
    different kinds of credit comes back as one grant for each.
    """
    Wallet.objects.select_for_update(no_key=True).get(pk=wallet_id)
    if not (payers := paid_from(wallet_id, request_id)):
        raise BillingError("nothing_to_refund", "This request was free, so there is nothing to refund.")
    if refunded([request_id]):
        raise BillingError("already_refunded", "This request has already been refunded.")
    if not (parts := _nanos_by_kind(wallet_id, payers)):
        raise BillingError("nothing_to_refund", "This request was paid with a test card's credit, which is void.")
    return [
        grants.add(
            wallet_id,
            nanos,
            key=_key(request_id, part),
            description=description,
            is_request_refund=True,
            **kind._asdict(),
        )[0]
        for part, (kind, nanos) in enumerate(parts.items())
    ]


def refunded(request_ids: Iterable[str]) -> set[str]:
    """The ids, among these, of the requests that have been refunded."""
    by_key = {f"grant:{_key(request_id, 0)}": request_id for request_id in request_ids}
    found = LedgerEntry.objects.filter(idempotency_key__in=by_key).values_list("idempotency_key", flat=True)
    return {by_key[key] for key in found}


def all_refunded(wallet_id: int) -> set[str]:
    """The ids of all of a wallet's refunded requests."""
    others = LedgerEntry.objects.filter(wallet=wallet_id).exclude(kind=LedgerEntry.Kind.CHARGE)
    keys = others.filter(idempotency_key__startswith="grant:refund:").values_list("idempotency_key", flat=True)
    return {key.split(":")[2] for key in keys}


def paid_from(wallet_id: int, request_id: str) -> list[tuple[Grant | None, int]]:
    """The grants that paid for a request, each with its share. What became debt is listed under None."""
    charge = LedgerEntry.objects.filter(wallet=wallet_id, idempotency_key=CHARGE_KEY_PREFIX + request_id).first()
    if charge is None:
        return []
    grants = Grant.objects.in_bulk([grant_id for grant_id, _ in charge.grant_shares])
    shares: list[tuple[Grant | None, int]] = [(grants[grant_id], -nanos) for grant_id, nanos in charge.grant_shares]
    owed_nanos = -charge.amount_nanos - sum(nanos for _, nanos in shares)
    return [*shares, (None, owed_nanos)] if owed_nanos else shares


def request_of(entry: LedgerEntry) -> str | None:
    """The id of the request that a ledger entry charged, if it is a charge."""
    return entry.idempotency_key.removeprefix(CHARGE_KEY_PREFIX) if entry.kind == LedgerEntry.Kind.CHARGE else None


def _key(request_id: str, part: int) -> str:
    return f"refund:{request_id}:{part}"


def _nanos_by_kind(wallet_id: int, payers: list[tuple[Grant | None, int]]) -> Counter[_CreditKind]:
    earliest = database_now() + LEAST_LIFETIME
    parts: Counter[_CreditKind] = Counter()
    for grant, nanos in payers:
        if grant is None and Wallet.objects.get(pk=wallet_id).is_invoiced:  # it is, or will be, paid by invoice
            parts[_CreditKind(Grant.Source.PURCHASE)] += nanos
        elif grant is None:  # debt from a purchase that was taken back
            bought = Grant.objects.filter(wallet=wallet_id, source=Grant.Source.PURCHASE, is_request_refund=False)
            is_play_money = not bought.filter(is_play_money=False).exists()
            if not (is_play_money and stripe_mode.voids_test_credit()):
                parts[_CreditKind(Grant.Source.PURCHASE, is_play_money=is_play_money)] += nanos
        elif not grant.is_void:
            ends_at = grant.revoked_at or grant.expires_at
            source = Grant.Source(grant.source)
            promo_id = (grant.refund_of_id or grant.pk) if source == Grant.Source.PROMO else None
            parts[_CreditKind(source, ends_at and max(ends_at, earliest), grant.is_play_money, promo_id)] += nanos
    return parts
