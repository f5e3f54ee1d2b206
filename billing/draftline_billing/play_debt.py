"""Debt that play money left: a test purchase was spent, and then refunded or disputed. On a live site it is void."""

from collections.abc import Collection

from django.db.models import F, Q, Sum
from django.db.models.functions import Least

from draftline_billing import play_money
from draftline_billing.models import Wallet


def void_nanos(wallet_ids: Collection[int] | None = None) -> dict[int, int]:
    """By wallet, the debt that refunds and disputes of real purchases cannot account for. None means all wallets."""
    if not play_money.is_void():
        return {}
    taken = F("grants__refunded_nanos") + F("grants__disputed_nanos")
    play, real = (Sum(taken, filter=Q(grants__is_play_money=is_play), default=0) for is_play in (True, False))
    owing = Wallet.objects.filter(Q() if wallet_ids is None else Q(pk__in=wallet_ids), debt_nanos__gt=0)
    void = owing.annotate(nanos=Least(play, F("debt_nanos") - real)).filter(nanos__gt=0)
    return dict(void.values_list("pk", "nanos"))
