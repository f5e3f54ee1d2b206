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
    return int(execute(paid_nanos_sql("%s"), wallet_id)[0][0])


def has_paid_sql(wallet_id: str) -> str:
    """SQL for whether a wallet has paid. `wallet_id` is SQL too."""
    has_grant = f"EXISTS (SELECT 1 FROM billing_grant WHERE wallet_id = {wallet_id} AND {_is_paid()})"
    return f"(SELECT credit_line_nanos > 0 OR {has_grant} FROM billing_wallet WHERE id = {wallet_id})"


def paid_nanos_sql(wallet_id: str) -> str:
    """SQL for a wallet's purchased credit, less refunds and disputes, plus its credit line."""
    kept = "COALESCE(SUM(amount_nanos - refunded_nanos - disputed_nanos), 0)"
    purchased = f"wallet_id = payer.id AND source = '{Grant.Source.PURCHASE}' AND {_is_paid()}"
    bought = f"SELECT {kept} FROM billing_grant WHERE {purchased}"
    return f"SELECT credit_line_nanos + ({bought}) FROM billing_wallet AS payer WHERE id = {wallet_id}"


def _is_paid() -> str:
    """The SQL condition for a paid grant. Credit from staff counts, as it may stand for a prepayment."""
    is_kept = "revoked_at IS NULL AND amount_nanos > refunded_nanos + disputed_nanos"
    is_real = "NOT is_play_money" if stripe_mode.voids_test_credit() else "TRUE"
    return f"source <> '{Grant.Source.PROMO}' AND NOT is_request_refund AND {is_kept} AND {is_real}"
