"""Buying credit, auto top-up, and coming back from Stripe."""

import uuid
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone

from draftline.accounts.roles import Ability
from draftline.core import links
from draftline.payments import buying
from draftline.promos import sign_up_codes
from draftline_billing.errors import BillingError
from draftline_billing.money import format_usd
from draftline_billing.payments import amounts, auto_top_up, cards, sync
from draftline_billing.payments.models import AutoTopUp, CardSetup, Payment
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import OnceForm, UsdField, failed, refusals_beside, sent, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, FORM, READ, member_page
from draftline_web.common.viewer import Viewer

_TERMS = ("threshold", "amount", "monthly_ceiling")


class StripeForm(OnceForm):
    def renew(self) -> None:
        """Give a form that is shown again a new token, as Stripe replays a failure to the same key."""
        if self.is_bound:
            self.data = {name: self.data.get(name) for name in self.fields} | {"once": uuid.uuid4()}


class BuyForm(StripeForm):
    amount = UsdField(label="Amount in US dollars")

    def __init__(self, data: Any = None) -> None:
        super().__init__(data, auto_id="buy_%s")
        tax = " Tax is added at Checkout." if settings.STRIPE_TAX else ""
        limits = f"From {format_usd(amounts.least_nanos())} to {format_usd(amounts.most_nanos())}."
        self.fields["amount"].help_text = limits + tax


class AutoTopUpForm(EditForm, StripeForm):
    threshold = UsdField(label="When the balance is below")
    amount = UsdField(
        label="Buy this much credit",
        help_text="If that is too little to get back to the threshold, one charge buys it as many times as it takes.",
    )
    monthly_ceiling = UsdField(
        label="But in one month no more than", help_text="Calendar months in UTC, before any tax."
    )
    consent = forms.BooleanField(
        label="Charge my saved card on these terms, without asking each time, until I turn this off.",
        error_messages={"required": "Tick the box to let your card be charged."},
    )
    state_shown = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, data: Any, terms: AutoTopUp | None) -> None:
        super().__init__(data, initial={name: terms and getattr(terms, f"{name}_nanos") for name in _TERMS})
        self._state = self.fields["state_shown"].initial = terms.state if terms else AutoTopUp.State.OFF

    def clean(self) -> None:
        """Refuse to save if auto top-up stopped after the page was shown, since saving turns it on again."""
        is_halted = self._state not in (AutoTopUp.State.ON, AutoTopUp.State.NEEDS_CARD)
        if is_halted and self.cleaned_data.get("state_shown") not in (None, "", self._state):
            now = f"Auto top-up changed after you opened the page, and is now {self._state}."
            self.add_error("consent", f"{now} Save again to turn it on.")
        data: Any = self.data
        data["state_shown"] = self._state


def buying_context(viewer: Viewer, form: BuyForm) -> dict[str, object]:
    """What `payments/card.html` shows."""
    wallet_id = viewer.organisation.wallet_id
    has_promo_card = cards.saved(wallet_id).filter(is_for_promo=True).exists()
    return {"buy_form": form, "auto_top_up": auto_top_up.of_wallet(wallet_id), "has_promo_card": has_promo_card}


@member_page("credits/buy/", "buy", Ability.PAY, FORM)
def buy(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form = BuyForm(sent(request))
    if form.is_valid():
        with refusals_beside(form, invalid_amount="amount"):
            payment = buying.buy(_buyer(request, viewer), form.cleaned_data["amount"], once=form.cleaned_data["once"])
            if payment.status != Payment.Status.OPEN:
                return redirect("payment", payment.reference)
            return _to_stripe(request, payment.checkout_url)
    form.renew()
    return render(request, "draftline/payments/buy.html", buying_context(viewer, form))


@member_page("credits/payments/<uuid:reference>/", "payment", Ability.PAY, READ)
def returned(request: HttpRequest, viewer: Viewer, reference: uuid.UUID) -> HttpResponse:
    """The page to which Checkout returns the buyer. Arriving proves nothing, so Stripe is asked."""
    payment = get_object_or_404(buying.payments_of(viewer.organisation), reference=reference)
    try:
        if payment.status in Payment.IN_FLIGHT:
            buying.limit_stripe_calls(viewer.organisation)
            payment = sync.reconcile(payment)
    except BillingError:
        messages.warning(request, "We cannot reach Stripe just now. If you paid, your credit will arrive by itself.")
        return redirect("credits")
    amount = format_usd(payment.credit_nanos)
    match payment.status:
        case Payment.Status.PAID if payment.refunded_nanos or payment.disputed_nanos:
            taken = {"refunded": payment.refunded_nanos, "disputed with the bank": payment.disputed_nanos}
            fate = " and ".join(f"{format_usd(nanos)} was {what}" for what, nanos in taken.items() if nanos)
            kept = format_usd(max(0, payment.credit_nanos - payment.credit_for(sum(taken.values()))))
            messages.info(request, f"Of this payment, {fate}. That leaves {kept} of the {amount} that it bought.")
        case Payment.Status.PAID if payment.grant and payment.grant.is_void:
            messages.info(request, f"This top-up of {amount} was paid with a test card, so its credit is void.")
        case Payment.Status.PAID:
            messages.success(request, f"Thank you. {amount} was added to your balance.")
        case Payment.Status.PROCESSING:
            messages.info(request, f"Your payment is on its way. {amount} will be added when your bank confirms it.")
        case Payment.Status.FAILED:
            messages.error(request, f"The payment failed, and no credit was added. {payment.failure}")
        case _:
            messages.warning(request, f"The top-up of {amount} has not been paid, so no credit was added.")
    return redirect("credits")


@member_page("credits/payments/", "payments", Ability.PAY, READ)
def history(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    shown = buying.payments_of(viewer.organisation).exclude(status=Payment.Status.ABANDONED)
    shown = shown.exclude(status=Payment.Status.OPEN, session_id="", intent_id="")  # which never reached Stripe
    return render(request, "draftline/payments/history.html", {"payments": page_of(shown, request)})


@member_page("credits/payments/<uuid:reference>/invoice/", "invoice", Ability.PAY, READ)
def invoice(request: HttpRequest, viewer: Viewer, reference: uuid.UUID) -> HttpResponse:
    """Redirect to a payment's invoice at Stripe. Statements link here."""
    payment = get_object_or_404(buying.payments_of(viewer.organisation), reference=reference)
    try:
        return redirect(buying.invoice_url(viewer.organisation, payment))
    except BillingError as refusal:
        return failed(request, refusal.message, "payments")


@member_page("credits/portal/", "portal", Ability.PAY, ACT)
def portal(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    try:
        return _to_stripe(request, buying.portal_url(_buyer(request, viewer)))
    except BillingError as refusal:
        return failed(request, refusal.message, "credits")


@member_page("credits/auto-top-up/", "auto_top_up", Ability.PAY, FORM)
def auto_top_up_page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    buyer = _buyer(request, viewer)
    with editing(request, viewer.organisation):
        terms = auto_top_up.of_wallet(viewer.organisation.wallet_id)
        form = AutoTopUpForm(sent(request), terms)
        if form.is_valid():
            with refusals_beside(form, **{f"invalid_{name}": name for name in _TERMS}):
                agreed = {f"{name}_nanos": form.cleaned_data[name] for name in _TERMS}
                terms = buying.turn_on_auto_top_up(buyer, **agreed)
    if terms and form.is_valid():
        with refusals_beside(form):  # Stripe is called with no lock held
            if terms.state == AutoTopUp.State.NEEDS_CARD:
                return _to_stripe(request, buying.save_card(buyer, once=form.cleaned_data["once"]).checkout_url)
            return succeeded(request, "Auto top-up is on.", "credits")
    form.renew()
    shown = {
        "form": form,
        "terms": terms,
        "bought_nanos": auto_top_up.bought_this_month_nanos(terms.customer_id, timezone.now()) if terms else 0,
        "card_form": OnceForm(auto_id="card_%s"),
    }
    return render(request, "draftline/payments/auto_top_up.html", shown)


@member_page("credits/auto-top-up/off/", "auto_top_up_off", Ability.PAY, ACT)
def turn_off(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    buying.turn_off_auto_top_up(_buyer(request, viewer))
    return succeeded(request, "Auto top-up is off.", "credits")


@member_page("credits/auto-top-up/card/remove/", "remove_card", Ability.PAY, ACT)
def remove_card(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    is_for_promo = "promo" in request.POST
    buying.remove_card(_buyer(request, viewer), is_for_promo=is_for_promo)
    done = "The card is removed." if is_for_promo else "The card is removed, and auto top-up is off."
    return succeeded(request, done, "credits")


@member_page("credits/card/", "card_for_promo", Ability.PAY, ACT, is_for_promo=True)
@member_page("credits/auto-top-up/card/", "change_card", Ability.PAY, ACT)
def change_card(request: HttpRequest, viewer: Viewer, is_for_promo: bool = False) -> HttpResponse:
    form = OnceForm(request.POST)
    if form.is_valid():
        with refusals_beside(form, "once"):
            once = form.cleaned_data["once"]
            setup = buying.save_card(_buyer(request, viewer), once=once, is_for_promo=is_for_promo)
            return _to_stripe(request, setup.checkout_url)
    return failed(request, str(form.errors["once"][0]), "credits" if is_for_promo else "auto_top_up")


@member_page("credits/auto-top-up/card/<uuid:reference>/", "card_saved", Ability.PAY, READ)
def card_saved(request: HttpRequest, viewer: Viewer, reference: uuid.UUID) -> HttpResponse:
    setup = get_object_or_404(CardSetup, customer__wallet=viewer.organisation.wallet_id, reference=reference)
    try:
        buying.limit_stripe_calls(viewer.organisation)
        if not (setup.saved or setup.is_forgotten):
            setup = cards.reconcile(setup)
        if setup.saved and not setup.is_forgotten:
            messages.success(request, "Your card was saved.")
            sign_up_codes.redeem_waiting(request, viewer.user, viewer.organisation)
        else:
            messages.warning(request, "No card was saved.")
    except BillingError:
        messages.warning(request, "We cannot reach Stripe just now. If you saved a card, it will appear by itself.")
    return redirect("credits")


def _buyer(request: HttpRequest, viewer: Viewer) -> buying.Buyer:
    return buying.Buyer(viewer.user, viewer.organisation, links.site(request))


def _to_stripe(request: HttpRequest, url: str) -> HttpResponse:
    """A page that forwards to Stripe. `form-action 'self'` blocks a redirect, and Checkout can be on any domain."""
    response = render(request, "draftline/payments/leaving.html", {"url": url})
    response["refresh"] = f"0; url={url}"
    return response
