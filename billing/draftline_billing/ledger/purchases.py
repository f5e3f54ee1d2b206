"""Who has paid, and how much. The rule is SQL, so that a query on a hot path can embed it at no cost."""

from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from draftline_billing import stripe_mode
from draftline_billing.database import execute
from draftline_billing.models import Grant


def paid_grants() -> QuerySet[Grant]:
    """The grants that count as paid. A wallet has paid if it has one, or has a credit line."""
    return Grant.objects.filter(RawSQL(_is_paid(), [], BooleanField()))


def paid_nanos(wallet_id: int) -> int:
    query = f"SELECT {paid_nanos_sql('wallet')} FROM billing_wallet AS wallet WHERE id = %s"
    return int(execute(query, wallet_id)[0][0])


def has_paid_sql(wallet: str) -> str:
    """SQL for whether the wallet that has this name in a query has paid."""
    has_grant = f"EXISTS (SELECT 1 FROM billing_grant WHERE wallet_id = {wallet}.id AND {_is_paid()})"
    return f"({wallet}.credit_line_nanos > 0 OR {has_grant})"


def paid_nanos_sql(wallet: str) -> str:
    """SQL for that wallet's purchased credit, less refunds and disputes, plus its credit line."""
    kept = "COALESCE(SUM(amount_nanos - refunded_nanos - disputed_nanos), 0)"
    purchased = f"wallet_id = {wallet}.id AND source = '{Grant.Source.PURCHASE}' AND {_is_paid()}"
    return f"(SELECT {kept} + {wallet}.credit_line_nanos FROM billing_grant WHERE {purchased})"


def _is_paid() -> str:
    """The SQL condition for a paid grant. Credit from staff counts, as it may stand for a prepayment."""
    is_kept = "revoked_at IS NULL AND amount_nanos > refunded_nanos + disputed_nanos"
    is_real = "NOT is_play_money" if stripe_mode.voids_test_credit() else "TRUE"
    return f"source <> '{Grant.Source.PROMO}' AND NOT is_request_refund AND {is_kept} AND {is_real}"
