"""Moves our state to match Stripe's. The return page, webhooks, auto top-up and the sweep all come here."""

from dataclasses import asdict
from datetime import datetime, timedelta

from django.utils import timezone

from draftline_billing import grants, reversals
from draftline_billing.models import Grant
from draftline_billing.money import format_usd
from draftline_billing.payments import auto_top_up, customers, facts
from draftline_billing.payments.models import Customer, News, Payment

SOONEST_CHECK, LATEST_CHECK = timedelta(seconds=15), timedelta(hours=6)
# Stripe allows about 500 reads for each payment, and a look at a paid one takes four.
LATEST_CHECK_ONCE_PAID = timedelta(days=4)
# A refund can fail, and a lost dispute be won, long after either seemed final.
WATCH_REVERSALS_FOR = timedelta(days=120)


def match(payment: Payment, now: datetime | None = None) -> Payment:
    """Fetch a payment from Stripe, and make its row and the ledger agree. Returns the row as it then is.

    No lock is held while fetching. So a fetch is applied only if no other was applied meanwhile: then it began after
    the last one ended, and cannot be the older. Otherwise it is made again.
    """
    now = now or timezone.now()
    this = Payment.objects.filter(pk=payment.pk)
    payment = this.get()
    # The second fetch to be applied from now began after this call did, so it has seen all that this call was told.
    enough = payment.fetches_applied + 2
    while payment.fetches_applied < enough:
        fetched = facts.fetch(payment, now)
        with customers.locked(payment.customer_id) as customer:
            before, payment = payment, this.get()
            if payment.fetches_applied == before.fetches_applied:
                _apply(payment, fetched, customer, now)
                break
    return payment


def _apply(payment: Payment, fetched: facts.Facts, customer: Customer, now: datetime) -> None:
    was = facts.Facts(**{name: getattr(payment, name) for name in asdict(fetched)})
    # `charging` may have written these two since the fetch began.
    noted = {"intent_id": fetched.intent_id or was.intent_id}
    if fetched.status != Payment.Status.PAID:
        noted["failure"] = fetched.failure or was.failure
    for name, value in (asdict(fetched) | noted).items():
        if getattr(payment, name) != value:
            setattr(payment, name, value)
            payment.changed_at = now
    if payment.status == Payment.Status.PAID:
        _move_credit(payment, customer)
    _draw_consequences(payment, was)
    payment.fetches_applied += 1
    payment.check_at = _next_check(payment, now)
    written = [*asdict(fetched), "grant", "changed_at", "fetches_applied", "check_at"]
    payment.save(update_fields=written)


def _move_credit(payment: Payment, customer: Customer) -> None:
    description = "Auto top-up" if payment.kind == Payment.Kind.AUTO else "Top-up"
    payment.grant, _ = grants.add(
        customer.wallet_id,
        payment.credit_nanos,
        Grant.Source.PURCHASE,
        key=f"stripe:{payment.intent_id}",
        description=description,
        is_play_money=not customer.livemode,
    )
    reversals.match(
        payment.grant,
        refunded_nanos=payment.credit_for(payment.refunded_nanos),
        disputed_nanos=payment.credit_for(payment.disputed_nanos),
    )


def _draw_consequences(payment: Payment, was: facts.Facts) -> None:
    amount = format_usd(payment.credit_nanos)
    if (payment.dispute_status and not was.dispute_status) or payment.disputed_nanos > was.disputed_nanos:
        auto_top_up.stop(payment.customer_id, f"A top-up of {amount} was disputed with the bank.")
    elif payment.refunded_nanos > was.refunded_nanos:
        auto_top_up.pause_if_due(payment.customer_id, "A refund took your balance below its threshold.")
    elif payment.status == Payment.Status.FAILED != was.status:
        failure = f"A top-up of {amount} failed. {payment.failure}".strip()
        if payment.kind == Payment.Kind.AUTO:
            auto_top_up.pause_if_using(payment.customer_id, payment.card_id, failure)
        else:
            body = f"{failure} No credit was added."
            News.objects.create(customer_id=payment.customer_id, subject="Your payment failed", body=body)


def wait_after(quiet: timedelta, longest: timedelta = LATEST_CHECK) -> timedelta:
    """The longer nothing has happened, the less often we ask."""
    return min(max(quiet / 2, SOONEST_CHECK), longest)


def _next_check(payment: Payment, now: datetime) -> datetime | None:
    """New refunds and disputes are found by `sweep`."""
    quiet = now - payment.changed_at
    if payment.status in Payment.IN_FLIGHT:
        return now + wait_after(quiet)
    is_disputed = payment.dispute_status not in ("", *facts.CLOSED_DISPUTES)
    reversed_lately = (payment.refunded_nanos or payment.disputed_nanos) and quiet < WATCH_REVERSALS_FOR
    return now + wait_after(quiet, LATEST_CHECK_ONCE_PAID) if is_disputed or reversed_lately else None
