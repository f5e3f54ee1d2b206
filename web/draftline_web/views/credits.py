from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from draftline.accounts import credit, sign_up_codes
from draftline_billing.models import LedgerEntry
from draftline_web.forms import refusals_beside
from draftline_web.paging import page_of
from draftline_web.viewer import Viewer, signed_in


class RedeemForm(forms.Form):
    code = forms.CharField(
        label="Promo code",
        max_length=200,
        error_messages={"required": "Type or paste a promo code."},
        widget=forms.TextInput({"autocomplete": "off", "autocapitalize": "characters", "spellcheck": "false"}),
    )


@require_http_methods(["GET", "HEAD", "POST"])
@signed_in
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form = RedeemForm(
        request.POST if request.method == "POST" else None, initial={"code": sign_up_codes.carried_by(request)}
    )
    if form.is_valid():
        with refusals_beside(form, "code"):
            grant = credit.redeem(
                viewer.organisation, form.cleaned_data["code"], viewer.user, request.META["REMOTE_ADDR"]
            )
            messages.success(request, credit.announcement(grant))
            return redirect("credits")
    return render(request, "draftline/credits/page.html", {**live_context(request, viewer), "form": form})


def live_context(request: HttpRequest, viewer: Viewer) -> dict[str, object]:
    return {"ledger": page_of(LedgerEntry.objects.filter(wallet=viewer.organisation.wallet_id), request)}
