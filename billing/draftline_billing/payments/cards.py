"""Saved cards: storing the one that a visit to Checkout saved, and removing it."""

from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone
from stripe import PaymentMethod

from draftline_billing import stripe_mode
from draftline_billing.payments import auto_top_up, checkout, customers, stripe_api, sync
from draftline_billing.payments.models import CardSetup


def reconcile(setup: CardSetup, now: datetime | None = None) -> CardSetup:
    """Ask Stripe how a visit to Checkout ended, and store its card: once, whoever asks and however often."""
    now = now or timezone.now()
    this = CardSetup.objects.filter(pk=setup.pk)
    setup = this.get()
    if setup.is_forgotten and setup.session_id and not setup.saved:
        checkout.expire(setup.session_id)
    age = now - setup.created_at
    may_yet_save, card = _fetch(setup.session_id) if setup.session_id else (age < sync.UNSENT_LIFETIME, None)
    if card is None:
        this.filter(saved=False).update(check_at=now + sync.backoff(age) if may_yet_save else None)
    elif setup.is_forgotten:
        if card.customer:
            with stripe_api.calling() as stripe:
                stripe.v1.payment_methods.detach(card.id)
        this.update(check_at=None)
    else:
        with customers.locked(setup.customer_id):
            # News of an earlier visit can come after that of a later one.
            later = CardSetup.objects.filter(customer=setup.customer_id, saved=True, pk__gt=setup.pk)
            is_for_top_ups = not setup.is_for_promo and not later.filter(is_for_promo=False).exists()
            fingerprint = getattr(getattr(card, "card", None), "fingerprint", None) or ""
            awaited = this.filter(saved=False, is_forgotten=False)
            if awaited.update(saved=True, check_at=None, fingerprint=fingerprint) and is_for_top_ups:
                auto_top_up.use_card(setup, card.id, _name(card))
            auto_top_up.forget_spare_cards(setup.customer_id)
            for_promos = CardSetup.objects.filter(customer=setup.customer_id, saved=True, is_for_promo=True)
            forget(for_promos.exclude(pk__in=for_promos.order_by("-pk")[:1]))
    return this.get()


def forget(setups: QuerySet[CardSetup], reason: str = "") -> None:
    """Stop using these cards, even one that is still being typed in. The sweep removes them at Stripe."""
    for customer_id in sorted(set(setups.values_list("customer", flat=True))):
        with customers.locked(customer_id):
            theirs = setups.filter(customer=customer_id)
            theirs.filter(is_forgotten=False).update(is_forgotten=True, check_at=timezone.now())
            auto_top_up.forget_card(customer_id, theirs, reason)


def of_wallet(wallet_id: int) -> QuerySet[CardSetup]:
    return CardSetup.objects.filter(customer__wallet=wallet_id)


def saved(wallet_id: int) -> QuerySet[CardSetup]:
    """The cards that a wallet has now."""
    return of_wallet(wallet_id).filter(customer__livemode=stripe_mode.is_live(), saved=True, is_forgotten=False)


def fingerprint_of(wallet_id: int) -> str:
    """Stripe's fingerprint of the card that was saved last, or an empty string."""
    setups = saved(wallet_id)
    return setups.exclude(fingerprint="").order_by("pk").values_list("fingerprint", flat=True).last() or ""


def _fetch(session_id: str) -> tuple[bool, PaymentMethod | None]:
    with stripe_api.calling() as stripe:
        session = stripe.v1.checkout.sessions.retrieve(session_id)
        if session.status != "complete":
            return session.status == "open", None
        intent = stripe.v1.setup_intents.retrieve(str(session.setup_intent))
        if intent.status != "succeeded":
            return intent.status == "processing", None
        return False, stripe.v1.payment_methods.retrieve(str(intent.payment_method))


def _name(method: PaymentMethod) -> str:
    card = getattr(method, "card", None)
    return f"{card.brand.title()} ending in {card.last4}" if card else "Saved card"
