"""Marks the credit that test cards bought, and gives each refunded request the kind of the credit that paid."""

from collections import Counter
from typing import Any

from django.apps.registry import Apps
from django.db import migrations


def mark_play_money(apps: Apps, editor: Any) -> None:
    bought = apps.get_model("payments", "Payment").objects.filter(customer__livemode=False).exclude(grant=None)
    apps.get_model("billing", "Grant").objects.filter(pk__in=bought.values("grant")).update(is_play_money=True)


def mark_request_refunds(apps: Apps, editor: Any) -> None:
    """A refund came as one grant for each expiry, in the order of the charge's shares.

    The ledger cannot change, so a grant that mixes sources is not split: it takes the one that paid most.
    """
    grants, entries = (apps.get_model("billing", name).objects for name in ("Grant", "LedgerEntry"))
    refunds = entries.exclude(kind="charge").filter(idempotency_key__startswith="grant:refund:")
    unmatched: dict[str, list[list[int]]] = {}  # by request, the shares of its charge that no grant has taken yet
    for refund in refunds.order_by("pk"):  # oldest first, as one refund's credit can pay for the next request
        request_id = refund.idempotency_key.split(":")[2]
        if request_id not in unmatched:
            unmatched[request_id] = entries.get(idempotency_key=f"charge:{request_id}").grant_shares
        by_source, is_play_money, left_nanos = Counter[str](), False, refund.amount_nanos
        by_promo = Counter[int]()
        for share in unmatched[request_id]:
            if nanos := min(left_nanos, -share[1]):
                payer = grants.get(pk=share[0])
                by_source[payer.source] += nanos
                if payer.source == "promo":
                    by_promo[payer.refund_of_id or payer.pk] += nanos
                is_play_money |= payer.is_play_money
                share[1], left_nanos = share[1] + nanos, left_nanos - nanos
        by_source["purchase"] += left_nanos  # it was debt
        [(source, _)] = by_source.most_common(1)
        given = grants.filter(pk=refund.grant_shares[0][0])
        given.update(source=source, is_request_refund=True, is_play_money=is_play_money)
        if source == "promo":
            given.update(refund_of=by_promo.most_common(1)[0][0])


class Migration(migrations.Migration):
    dependencies = [("payments", "0004_whose_card"), ("billing", "0009_kinds_of_credit")]
    operations = [migrations.RunPython(mark_play_money), migrations.RunPython(mark_request_refunds)]
