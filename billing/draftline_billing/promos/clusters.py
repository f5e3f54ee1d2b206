"""Redemptions that share a network, a private mail domain or a card. One person may be behind each such group."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Exists, Max, Min, OuterRef, Q, QuerySet, Subquery, Sum

from draftline_billing.database import database_now
from draftline_billing.ledger import purchases
from draftline_billing.models import Grant, Redemption

TRAITS = ("network", "domain", "card")
LEAST_WALLETS = 3
MOST_LISTED = 100
LOOKS_BACK = timedelta(days=90)


@dataclass(frozen=True, slots=True)
class Cluster:
    trait: str
    value: str
    wallets: int
    granted_nanos: int
    unspent_nanos: int
    first_at: datetime
    last_at: datetime


def largest() -> list[Cluster]:
    """The largest recent clusters, over all traits."""
    found = []
    refunds = Grant.objects.filter(refund_of=OuterRef("grant"), revoked_at=None).values("refund_of")
    given_back = Subquery(refunds.annotate(nanos=Sum("remaining_nanos")).values("nanos"))
    for trait in TRAITS:
        groups = (
            _recent()
            .exclude(**{trait: ""})
            .values_list(trait)
            .annotate(
                wallets=Count("wallet", distinct=True),
                granted=Sum("grant__amount_nanos"),
                unspent=Sum("grant__remaining_nanos", filter=Q(grant__revoked_at=None), default=0)
                + Sum(given_back, default=0),
                first=Min("grant__created_at"),
                last=Max("grant__created_at"),
            )
        )
        large = groups.filter(wallets__gte=LEAST_WALLETS).order_by("-wallets")
        found += [Cluster(trait, *row) for row in large[:MOST_LISTED]]
    return sorted(found, key=lambda cluster: (-cluster.wallets, cluster.value))[:MOST_LISTED]


def unspent_grants(trait: str, value: str) -> QuerySet[Grant]:
    """A cluster's grants that revoking would take something from. Each says whether its wallet `has_paid`."""
    redeemed = _recent().filter(**{trait: value}).exclude(**{trait: ""}).values("grant")
    paid = purchases.paid_grants().filter(wallet=OuterRef("wallet"))
    unspent = Grant.objects.filter(
        Q(pk__in=redeemed) | Q(refund_of__in=redeemed), remaining_nanos__gt=0, revoked_at=None
    )
    return unspent.annotate(has_paid=Exists(paid) | Q(wallet__credit_line_nanos__gt=0)).order_by("pk")


def _recent() -> QuerySet[Redemption]:
    return Redemption.objects.filter(grant__created_at__gte=database_now() - LOOKS_BACK)
