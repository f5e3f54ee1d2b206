"""Makes a payment and the ledger match Stripe. The return page, webhooks, auto top-up and the sweep all use it."""

from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta

from django.utils import timezone
from stripe import Charge, Dispute, PaymentIntent, StripeClient

from draftline_billing.ledger import grants
from draftline_billing.models import Grant
from draftline_billing.money import NANOS_PER_CENT, format_usd
from draftline_billing.payments import auto_top_up, customers, models, stripe_api
from draftline_billing.payments.models import CLOSED_DISPUTES, Customer, News, Payment

SOONEST_CHECK, LATEST_CHECK = timedelta(seconds=15), timedelta(hours=6)
# Stripe allows about 500 reads for each payment, and a look at a paid one takes four.
LATEST_CHECK_ONCE_PAID = timedelta(days=4)
# A refund can fail, and a lost dispute be won, long after either seemed final.
WATCH_REVERSALS_FOR = timedelta(days=120)
Status = Payment.Status
# An order that has no id from Stripe cannot be paid: nobody was sent to it, and it was never confirmed.
UNSENT_LIFETIME = timedelta(hours=2)
_FUNDS_WITHDRAWN = ("needs_response", "under_review", "appeal_needs_response", "appeal_under_review", "lost")


@dataclass(frozen=True, slots=True)
class StripeState:
    """What Stripe says of a payment now. Each field is the `Payment`'s of the same name."""

    status: Status
    intent_id: str = ""
    paid_nanos: int = 0
    refunded_nanos: int = 0
    disputed_nanos: int = 0
    dispute_status: str = ""
    failure: str = ""
    receipt_url: str = ""


def reconcile(payment: Payment, now: datetime | None = None) -> Payment:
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
        fetched = _fetch(payment, now)
        with customers.locked(payment.customer_id) as customer:
            before, payment = payment, this.get()
            if payment.fetches_applied == before.fetches_applied:
                _apply(payment, fetched, customer, now)
                break
    return payment


def backoff(quiet: timedelta, longest: timedelta = LATEST_CHECK) -> timedelta:
    """The wait before Stripe is asked again. It grows with the time for which nothing has happened."""
    return min(max(quiet / 2, SOONEST_CHECK), longest)


def _apply(payment: Payment, fetched: StripeState, customer: Customer, now: datetime) -> None:
    was = StripeState(**{name: getattr(payment, name) for name in asdict(fetched)})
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
    _react_to_change(payment, was)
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
    grants.take_back(
        payment.grant,
        refunded_nanos=payment.credit_for(payment.refunded_nanos),
        disputed_nanos=payment.credit_for(payment.disputed_nanos),
    )


def _react_to_change(payment: Payment, was: StripeState) -> None:
    amount = format_usd(payment.credit_nanos)
    if (payment.dispute_status and not was.dispute_status) or payment.disputed_nanos > was.disputed_nanos:
        auto_top_up.stop(payment.customer_id, f"A top-up of {amount} was disputed with the bank.")
    elif payment.refunded_nanos > was.refunded_nanos:
        auto_top_up.pause_if_due(payment.customer_id, "A refund took your balance below its threshold.")
    elif payment.status == Payment.Status.FAILED != was.status:
        failure = f"A top-up of {amount} failed. {payment.failure}".strip()
        data = {"id": str(payment.reference), "kind": payment.kind, "amount_nanos": payment.credit_nanos}
        events = {"payment.failed": {**data, "failure": payment.failure}}
        if payment.kind == Payment.Kind.AUTO:
            auto_top_up.pause_if_using(payment.customer_id, payment.card_id, failure, events)
        else:
            body = f"{failure} No credit was added."
            News.objects.create(
                customer_id=payment.customer_id, subject="Your payment failed", body=body, events=events
            )


def _next_check(payment: Payment, now: datetime) -> datetime | None:
    """When to ask Stripe about a payment again, if ever. `sweep` finds new refunds and disputes."""
    quiet = now - payment.changed_at
    if payment.status in Payment.IN_FLIGHT:
        return now + backoff(quiet)
    is_disputed = payment.dispute_status not in ("", *models.CLOSED_DISPUTES)
    reversed_lately = (payment.refunded_nanos or payment.disputed_nanos) and quiet < WATCH_REVERSALS_FOR
    return now + backoff(quiet, LATEST_CHECK_ONCE_PAID) if is_disputed or reversed_lately else None


def _fetch(payment: Payment, now: datetime) -> StripeState:
    with stripe_api.calling() as stripe:
        if payment.session_id:
            return _of_checkout(stripe, payment.session_id)
        if payment.intent_id:
            state = _of_intent(stripe, payment.intent_id)
        else:
            state = StripeState(Status.ABANDONED if now - payment.created_at > UNSENT_LIFETIME else Status.OPEN)
    # A request that Stripe refused outright leaves no error there. `charging` has noted it on the row.
    if payment.failure and (state.status == Status.ABANDONED or not payment.intent_id):
        return replace(state, status=Status.FAILED, failure=payment.failure)
    return state


def _of_checkout(stripe: StripeClient, session_id: str) -> StripeState:
    session = stripe.v1.checkout.sessions.retrieve(session_id)
    if session.status != "complete":  # after a decline the buyer can still try another card
        return StripeState(Status.ABANDONED if session.status == "expired" else Status.OPEN)
    state = _of_intent(stripe, str(session.payment_intent), attended=True)
    return replace(state, status=Status.FAILED) if state.status == Status.ABANDONED else state


def _of_intent(stripe: StripeClient, intent_id: str, *, attended: bool = False) -> StripeState:
    intent = stripe.v1.payment_intents.retrieve(intent_id, {"expand": ["latest_charge"]})
    match intent.status:
        case "succeeded":
            return _of_paid(stripe, intent)
        case "requires_confirmation":
            return StripeState(Status.OPEN, intent_id)
        case "canceled":
            return StripeState(Status.ABANDONED, intent_id)
        case "requires_action" if not attended:  # a buyer can still act, as by sending a bank transfer
            return StripeState(Status.FAILED, intent_id, failure="Your bank wants you to approve the payment.")
        case "requires_payment_method":
            message = getattr(intent.last_payment_error, "message", None) or "The payment was declined."
            return StripeState(Status.FAILED, intent_id, failure=message[:300])
    return StripeState(Status.PROCESSING, intent_id)


def _of_paid(stripe: StripeClient, intent: PaymentIntent) -> StripeState:
    refunds = stripe.v1.refunds.list({"payment_intent": intent.id, "limit": 100}).auto_paging_iter()
    refunded_cents = sum(refund.amount for refund in refunds if refund.status not in ("failed", "canceled"))
    disputes = list(stripe.v1.disputes.list({"payment_intent": intent.id, "limit": 100}).auto_paging_iter())
    disputes.sort(key=lambda dispute: dispute.status in CLOSED_DISPUTES)  # an open one is the one to show
    charge = intent.latest_charge
    return StripeState(
        Status.PAID,
        intent.id,
        paid_nanos=intent.amount_received * NANOS_PER_CENT,
        refunded_nanos=refunded_cents * NANOS_PER_CENT,
        disputed_nanos=sum(dispute.amount for dispute in disputes if _took_money(dispute)) * NANOS_PER_CENT,
        dispute_status=disputes[0].status if disputes else "",
        receipt_url=(charge.receipt_url if isinstance(charge, Charge) else None) or "",
    )


def _took_money(dispute: Dispute) -> bool:
    if dispute.status == "won" or dispute.status.startswith("warning_"):
        return False
    # The name `prevented` does not say whether the holder was paid off. Nor would a status that is new to us.
    return dispute.status in _FUNDS_WITHDRAWN or sum(each.amount for each in dispute.balance_transactions) < 0
