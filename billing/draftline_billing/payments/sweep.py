"""The jobs that poll Stripe. Even with no webhook and no return page, they bring the ledger to match it."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from django.db.models import QuerySet
from django.utils import timezone

from draftline_billing import stripe_mode
from draftline_billing.payments import cards, charging, invoice_sync, stripe_api, sync, webhooks
from draftline_billing.payments.models import Bookmark, CardSetup, Event, Invoice, Payment

ROWS_A_SWEEP = 100
RETRY_AFTER = timedelta(minutes=1)
RETRY_REFUSED_AFTER = timedelta(hours=6)
RETRY_FORBIDDEN_AFTER = timedelta(minutes=30)  # someone must mend the key first
# Stripe allows a quiet account 10,000 reads a month, and this takes 1,500 of them. Webhooks bring the news sooner.
LIST_EVERY = timedelta(hours=1)
# Stripe's clock is not ours, and an object can join its list a little after its `created`.
OVERLAP = timedelta(minutes=10)

Row = TypeVar("Row", Event, Payment, CardSetup, Invoice)


def check_what_is_due(now: datetime | None = None) -> None:
    """Process the events that were left, and ask about the orders whose turn has come."""
    now = now or timezone.now()
    live = stripe_mode.is_live()
    _each(Payment.objects.filter(customer__livemode=live), _check_payment, now)
    _each(CardSetup.objects.filter(customer__livemode=live), cards.reconcile, now)
    _each(Invoice.objects.filter(customer__livemode=live), invoice_sync.reconcile, now)
    _each(Event.objects.all(), webhooks.process, now)


def find_reversals(now: datetime | None = None) -> None:
    """Mark for checking each payment with a new refund or dispute. Paid ones are too many to poll one by one."""
    now = now or timezone.now()
    live = stripe_mode.is_live()
    payments = Payment.objects.filter(customer__livemode=live)
    first = payments.order_by("pk").first()
    if first is None:
        return
    bookmark, _ = Bookmark.objects.get_or_create(livemode=live, defaults={"read_until": first.created_at})
    if not Bookmark.objects.filter(pk=live).exclude(check_at__gt=now).update(check_at=now + LIST_EVERY):
        return
    since = int((bookmark.read_until - OVERLAP).timestamp())
    started_at = timezone.now()
    with suppress(stripe_api.Unavailable), stripe_api.calling() as stripe:
        refunds = stripe.v1.refunds.list({"created": {"gte": since}, "limit": 100})
        disputes = stripe.v1.disputes.list({"created": {"gte": since}, "limit": 100})
        for listed in (refunds, disputes):
            for reversal in listed.auto_paging_iter():
                if reversal.payment_intent:
                    payments.filter(intent_id=reversal.payment_intent).update(check_at=now)
        bookmark.read_until = started_at
        bookmark.save(update_fields=["read_until"])


def _check_payment(payment: Payment, now: datetime) -> None:
    if payment.kind == Payment.Kind.AUTO and payment.status == Payment.Status.OPEN:
        charging.advance(payment, now)
    else:
        sync.reconcile(payment, now)


def _each(rows: QuerySet[Row], check: Callable[[Row, datetime], object], now: datetime) -> None:
    for row in list(rows.filter(check_at__lte=now).order_by("check_at")[:ROWS_A_SWEEP]):
        this = rows.model.objects.filter(pk=row.pk)
        # Put off first, so that another sweep skips it, and one that always fails holds up no other.
        if this.filter(check_at=row.check_at).update(check_at=now + RETRY_AFTER):
            try:
                check(row, now)
            except stripe_api.Refused:
                this.update(check_at=now + RETRY_REFUSED_AFTER)
            except stripe_api.Unavailable as failure:  # logged
                if failure.status == 403:
                    this.update(check_at=now + RETRY_FORBIDDEN_AFTER)
                elif failure.status != 500:  # which is about this row alone. Otherwise the rest stay due.
                    return
