"""Auto top-up: the rules for when a saved card may be charged. `charging` does the charging."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from django.db.models import Exists, F, OuterRef, QuerySet
from django.utils import timezone

from draftline_billing import stripe_mode
from draftline_billing.database import total
from draftline_billing.errors import BillingError
from draftline_billing.models import Wallet
from draftline_billing.money import format_usd
from draftline_billing.payments import amounts, customers, models
from draftline_billing.payments.models import AutoTopUp, CardSetup, Customer, News, Payment

State = AutoTopUp.State

FAILURES_A_DAY = 3  # card networks penalise a merchant who keeps retrying declined cards
RETRY_AFTER = timedelta(seconds=15)
_NO_CARD = {"card_setup": None, "card_id": "", "card": ""}


def of_wallet(wallet_id: int) -> AutoTopUp | None:
    return AutoTopUp.objects.filter(customer__wallet=wallet_id, customer__livemode=stripe_mode.is_live()).first()


def turn_on(customer: Customer, *, threshold_nanos: int, amount_nanos: int, monthly_ceiling_nanos: int) -> AutoTopUp:
    """Record the owner's consent to these terms. They apply at once, or as soon as a card is saved."""
    amounts.check_top_up(amount_nanos)
    if not 0 < threshold_nanos <= amounts.most_nanos():
        most = format_usd(amounts.most_nanos())
        raise BillingError("invalid_threshold", f"The threshold must be more than zero and at most {most}.")
    if monthly_ceiling_nanos < amount_nanos:
        raise BillingError(
            "invalid_monthly_ceiling", f"The monthly ceiling must allow one top-up of {format_usd(amount_nanos)}."
        )
    with customers.locked(customer.pk):
        if Payment.objects.filter(customer=customer).exclude(dispute_status__in=["", *models.CLOSED_DISPUTES]).exists():
            raise BillingError("dispute_open", "Auto top-up cannot be turned on while a payment is in dispute.")
        terms = AutoTopUp.objects.filter(customer=customer).first() or AutoTopUp(customer=customer)
        terms.threshold_nanos, terms.amount_nanos = threshold_nanos, amount_nanos
        terms.monthly_ceiling_nanos, terms.at_ceiling_until = monthly_ceiling_nanos, None
        terms.state, terms.reason = State.ON if terms.card_id else State.NEEDS_CARD, ""
        terms.consented_at = timezone.now()
        terms.save()
    return terms


def turn_off(wallet_id: int) -> bool:
    """Turn auto top-up off, and return whether it was on."""
    terms = of_wallet(wallet_id)
    if terms is None:
        return False
    with customers.locked(terms.customer_id):
        return bool(_of(terms.customer_id).exclude(state=State.OFF).update(state=State.OFF, reason=""))


def forget_card(customer_id: int, setups: QuerySet[CardSetup], reason: str) -> None:
    """Turn auto top-up off if its card is one of these, and mail any `reason`. Hold the customer's lock."""
    terms = _of(customer_id)
    if terms.filter(card_setup__in=setups).update(**_NO_CARD):
        was_on = terms.exclude(state=State.OFF).update(state=State.OFF, reason="")
        if was_on and reason:
            body = f"{reason} The card will not be charged again. Turn auto top-up on again with another."
            _tell(customer_id, "Auto top-up is off", body, _halted(State.OFF, reason))


def forget_spare_cards(customer_id: int) -> None:
    """Forget the cards that were saved for auto top-up and that it does not use. Hold the customer's lock."""
    saved = CardSetup.objects.filter(customer=customer_id, saved=True, is_for_promo=False, is_forgotten=False)
    in_use = _of(customer_id).exclude(card_setup=None).values("card_setup")
    saved.exclude(pk__in=in_use).update(is_forgotten=True, check_at=timezone.now())


def due(now: datetime) -> QuerySet[AutoTopUp]:
    """The auto top-ups that should buy credit now. It is one cheap query, which a job runs every second."""
    in_flight = Payment.objects.filter(customer=OuterRef("customer"), kind="auto", status__in=Payment.IN_FLIGHT)
    return (
        _below_threshold(AutoTopUp.objects.filter(state=State.ON, customer__livemode=stripe_mode.is_live()))
        .exclude(at_ceiling_until__gt=now)
        .exclude(Exists(in_flight))
    )


def begin(customer_id: int, now: datetime) -> Payment | None:
    """Create the payment for a new attempt, if one is still due and the month's ceiling allows it."""
    with customers.locked(customer_id):
        terms = due(now).filter(customer=customer_id).first()
        if terms is None:
            return None
        failed = Payment.objects.filter(customer=customer_id, kind=Payment.Kind.AUTO, status=Payment.Status.FAILED)
        if failed.filter(created_at__gt=now - timedelta(days=1)).count() >= FAILURES_A_DAY:
            _pause(_of(customer_id), customer_id, f"{FAILURES_A_DAY} top-ups have failed in a day. Wait for a day.", {})
            return None
        if not (credit_nanos := _nanos_to_buy(terms, bought_this_month_nanos(customer_id, now))):
            _wait_for_next_month(terms, now)
            return None
        return Payment.objects.create(
            customer_id=customer_id,
            kind=Payment.Kind.AUTO,
            credit_nanos=credit_nanos,
            card_id=terms.card_id,
            created_at=now,
            check_at=now + RETRY_AFTER,
        )


def bought_this_month_nanos(customer_id: int, now: datetime) -> int:
    counted = [*Payment.IN_FLIGHT, Payment.Status.PAID]
    top_ups = Payment.objects.filter(customer=customer_id, kind=Payment.Kind.AUTO, status__in=counted)
    return total(top_ups.filter(created_at__gte=_month_of(now)), "credit_nanos")


def still_allows(payment: Payment) -> bool:
    """Whether an attempt may still be charged. It can wait an hour, in which terms, card and balance may change."""
    terms = _of(payment.customer_id).filter(state=State.ON, card_id=payment.card_id).first()
    if terms is None or payment.credit_nanos % terms.amount_nanos:
        return False
    others_nanos = bought_this_month_nanos(payment.customer_id, payment.created_at) - payment.credit_nanos
    return payment.credit_nanos <= _nanos_to_buy(terms, others_nanos)


# The callers of the next four hold the customer's lock.


def use_card(setup: CardSetup, card_id: str, card: str) -> None:
    terms = _of(setup.customer_id)
    terms.exclude(state=State.STOPPED).update(card_setup=setup, card_id=card_id, card=card)
    terms.filter(state__in=[State.NEEDS_CARD, State.PAUSED]).update(state=State.ON, reason="")


def pause_if_using(customer_id: int, card_id: str, reason: str, events: Mapping[str, object]) -> None:
    _pause(_of(customer_id).filter(card_id=card_id), customer_id, reason, events)


def pause_if_due(customer_id: int, reason: str) -> None:
    """Pause auto top-up if one is due, so that the card is not charged for the very money just refunded to it."""
    _pause(_below_threshold(_of(customer_id)), customer_id, reason, {})


def stop(customer_id: int, reason: str) -> None:
    terms = _of(customer_id)
    terms.update(**_NO_CARD)
    forget_spare_cards(customer_id)
    if terms.exclude(state__in=[State.OFF, State.STOPPED]).update(state=State.STOPPED, reason=reason):
        body = f"{reason} Your card will not be charged again. You can set auto top-up up anew once that is closed."
        _tell(customer_id, "Auto top-up has stopped", body, _halted(State.STOPPED, reason))


def _pause(terms: QuerySet[AutoTopUp], customer_id: int, reason: str, events: Mapping[str, object]) -> None:
    if terms.filter(state=State.ON).update(state=State.PAUSED, reason=reason):
        body = f"{reason} Your card will not be charged until you turn auto top-up on again or save another card."
        _tell(customer_id, "Auto top-up is paused", body, {**events, **_halted(State.PAUSED, reason)})


def _wait_for_next_month(terms: AutoTopUp, now: datetime) -> None:
    terms.at_ceiling_until = next_month = _month_of(_month_of(now) + timedelta(days=32))
    terms.save(update_fields=["at_ceiling_until"])
    body = (
        f"Your balance is below {format_usd(terms.threshold_nanos)}, but another top-up would pass your monthly "
        f"ceiling of {format_usd(terms.monthly_ceiling_nanos)}. Top-ups resume on {next_month:%Y-%m-%d} (UTC). "
        "To go on before then, raise the ceiling or buy credit."
    )
    events = _halted("at_ceiling", "Another top-up would pass the monthly ceiling.", resumes_at=next_month)
    _tell(terms.customer_id, "Auto top-up has reached its ceiling", body, events)


def _halted(state: str, reason: str, resumes_at: datetime | None = None) -> dict[str, object]:
    until = resumes_at and f"{resumes_at:%Y-%m-%dT%H:%M:%SZ}"
    return {"auto_top_up.halted": {"state": state, "reason": reason, "resumes_at": until}}


def _tell(customer_id: int, subject: str, body: str, events: Mapping[str, object]) -> None:
    News.objects.create(customer_id=customer_id, subject=subject, body=body, events=events)


def _nanos_to_buy(terms: AutoTopUp, bought_nanos: int) -> int:
    """The credit to buy: the agreed amount times what it takes to reach the threshold in one charge."""
    lacking_nanos = terms.threshold_nanos - Wallet.objects.get(customers=terms.customer_id).balance_nanos
    needed = -(-lacking_nanos // terms.amount_nanos)
    allowed_nanos = min(terms.monthly_ceiling_nanos - bought_nanos, max(amounts.most_nanos(), terms.amount_nanos))
    return max(0, min(needed, allowed_nanos // terms.amount_nanos)) * terms.amount_nanos


def _of(customer_id: int) -> QuerySet[AutoTopUp]:
    return AutoTopUp.objects.filter(customer=customer_id)


def _below_threshold(terms: QuerySet[AutoTopUp]) -> QuerySet[AutoTopUp]:
    return terms.filter(customer__wallet__balance_nanos__lt=F("threshold_nanos"))


def _month_of(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
