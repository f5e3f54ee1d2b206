"""The Credits page: redeeming a code, and the ledger."""

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError
from draftline.credit import limits
from draftline.fleet.rent import report
from draftline.promos import redeeming, sign_up_codes
from draftline.usage import retention
from draftline_billing.errors import BillingError
from draftline_billing.ledger import charges
from draftline_billing.models import LedgerEntry
from draftline_billing.promos import promo_codes
from draftline_web.common.forms import OnceForm, sent, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import FORM, member_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages.payments import BuyForm, buying_context


class RedeemForm(forms.Form):
    code = forms.CharField(
        label="Promo code",
        max_length=200,
        error_messages={"required": "Type or paste a promo code."},
        widget=forms.TextInput({"autocomplete": "off", "autocapitalize": "characters", "spellcheck": "false"}),
    )


@member_page("credits/", "credits", Ability.SEE, FORM)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    organisation, waiting = viewer.organisation, sign_up_codes.waiting_in(viewer.organisation).exclude(needs="")
    form = RedeemForm(sent(request))
    if form.is_valid():
        code = form.cleaned_data["code"]
        try:
            grant = redeeming.redeem(organisation, code, viewer.user, request.META["REMOTE_ADDR"])
        except (BillingError, DraftlineError) as refusal:
            sign_up_codes.keep_for_retry(code, organisation, refusal)
            form.add_error("code", refusal.message)
        else:
            waiting.filter(code=promo_codes.normalise(code)).delete()
            return succeeded(request, redeeming.announcement(grant), "credits")
    kept = waiting.first()
    form.initial = {"code": sign_up_codes.carried_by(request) or (kept and kept.code)}
    context = {
        "form": form,
        "waiting": kept,
        "card_form": OnceForm(auto_id="card_%s"),
        "threshold_nanos": limits.threshold_of(organisation),
        **buying_context(viewer, BuyForm()),
    }
    return render(request, "draftline/credits/page.html", live_context(request, viewer) | context)


def live_context(request: HttpRequest, viewer: Viewer) -> dict[str, object]:
    entries = LedgerEntry.objects.filter(wallet=viewer.organisation.wallet_id)
    hides_charges = "no_charges" in request.GET
    ledger = page_of(entries.exclude(kind=LedgerEntry.Kind.CHARGE) if hides_charges else entries, request)
    kept_from = retention.kept_from()
    rows = [(entry, entry.created_at >= kept_from and charges.request_of(entry)) for entry in ledger.rows]
    rents = report.has_rented(viewer.organisation)
    return {"ledger": ledger, "entries": rows, "hides_charges": hides_charges, "rents": rents}
