"""The buying actions of those who pay for an organisation. Pages and routes both call these."""

from dataclasses import dataclass
from uuid import UUID

from django.core.cache import cache
from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from draftline.accounts import audit_log, current_organisation, suspension
from draftline.accounts.models import Organisation, User
from draftline.core import rows
from draftline_billing.errors import BillingError
from draftline_billing.payments import auto_top_up, cards, checkout, customers
from draftline_billing.payments.models import AutoTopUp, CardSetup, Customer, Payment

STRIPE_CALLS_A_MINUTE = 20


@dataclass(frozen=True)
class Buyer:
    """A person who is paying for an organisation."""

    user: User
    organisation: Organisation
    site: str  # the address at which they reach us, and to which Stripe sends them back

    def customer(self) -> Customer:
        organisation, user = self.organisation, self.user
        return customers.of_wallet(organisation.wallet_id, name=organisation.name, person=user.pk, email=user.email)

    def link(self, page: str, *arguments: UUID) -> str:
        return self.site + reverse(page, args=arguments, query={current_organisation.FIELD: self.organisation.slug})


def limit_stripe_calls(organisation: Organisation) -> None:
    """Count a page's call to Stripe, and refuse too many. All of the site's customers share Stripe's rate limit."""
    name = f"stripe-questions:{organisation.pk}:{timezone.now():%Y%m%d%H%M}"
    calls = cache.get(name, 0)
    if calls >= STRIPE_CALLS_A_MINUTE:
        raise BillingError("rate_limit_exceeded", "You have asked Stripe too often. Try again in a minute.")
    cache.set(name, calls + 1, timeout=60)


def payments_of(organisation: Organisation) -> QuerySet[Payment]:
    return Payment.objects.filter(customer__wallet=organisation.wallet_id)


def buy(buyer: Buyer, credit_nanos: int, *, once: UUID) -> Payment:
    suspension.check(buyer.organisation.suspended_for)
    return checkout.buy(
        buyer.customer(),
        credit_nanos,
        once=once.hex,
        return_url=lambda reference: buyer.link("payment", reference),
        cancel_url=buyer.link("credits"),
    )


def save_card(buyer: Buyer, *, once: UUID, is_for_promo: bool = False) -> CardSetup:
    suspension.check(buyer.organisation.suspended_for)
    setup = checkout.save_card(
        buyer.customer(),
        person=buyer.user.pk,
        is_for_promo=is_for_promo,
        once=once.hex,
        return_url=lambda reference: buyer.link("card_saved", reference),
        cancel_url=buyer.link("credits" if is_for_promo else "auto_top_up"),
    )
    if not is_for_promo:
        audit_log.record(buyer.user, "auto_top_up.card_asked", buyer.organisation)
    return setup


def invoice_url(organisation: Organisation, payment: Payment) -> str:
    limit_stripe_calls(organisation)
    return checkout.invoice_url(payment)


def portal_url(buyer: Buyer) -> str:
    limit_stripe_calls(buyer.organisation)
    return customers.portal_url(buyer.customer(), return_url=buyer.link("credits"))


@transaction.atomic
def turn_on_auto_top_up(buyer: Buyer, **agreed: int) -> AutoTopUp:
    """Turn auto top-up on, with the amounts that `auto_top_up.turn_on` takes."""
    rows.lock(buyer.organisation)  # as the form does, from reading the terms to saving them
    suspension.check(buyer.organisation.suspended_for)
    terms = auto_top_up.turn_on(buyer.customer(), **agreed)
    audit_log.record(buyer.user, "auto_top_up.agreed", buyer.organisation, **agreed)
    return terms


@transaction.atomic
def turn_off_auto_top_up(buyer: Buyer) -> None:
    rows.lock(buyer.organisation)  # or a form that is being saved could turn it on again unseen
    if auto_top_up.turn_off(buyer.organisation.wallet_id):
        audit_log.record(buyer.user, "auto_top_up.turned_off", buyer.organisation)


@transaction.atomic
def remove_card(buyer: Buyer, *, is_for_promo: bool) -> None:
    """Remove auto top-up's card, or the one for promo codes, whoever saved it."""
    wallet_id = buyer.organisation.wallet_id
    if is_for_promo:
        if (setups := cards.saved(wallet_id).filter(is_for_promo=True)).exists():
            cards.forget(setups)
            audit_log.record(buyer.user, "promo.card_removed", buyer.organisation)
    elif (terms := auto_top_up.of_wallet(wallet_id)) and terms.card_setup_id:
        cards.forget(CardSetup.objects.filter(pk=terms.card_setup_id))
        audit_log.record(buyer.user, "auto_top_up.card_removed", buyer.organisation, card=terms.card)
