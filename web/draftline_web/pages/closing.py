"""The pages that close an organisation or an account."""

from collections.abc import Callable

from allauth.account.decorators import reauthentication_required
from django import forms
from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from draftline.accounts import current_organisation, session_reach
from draftline.accounts.models import Organisation
from draftline.accounts.roles import Ability
from draftline.teams import closing
from draftline_billing.ledger import wallets
from draftline_billing.money import format_usd
from draftline_billing.payments import stripe_api
from draftline_web.common.forms import form_page, refusals_beside, sent, succeeded
from draftline_web.common.routes import FORM, member_page
from draftline_web.common.viewer import Viewer

_with_a_recent_sign_in: Callable[[Callable[..., HttpResponse]], Callable[..., HttpResponse]] = reauthentication_required
_DELETED = "its stored responses and any kept text are deleted"
_KEPT = "The ledger, the receipts and the audit log are kept for our books. This cannot be undone."


class SureForm(forms.Form):
    typed = forms.CharField(widget=forms.TextInput({"autocomplete": "off"}))

    def __init__(self, request: HttpRequest, word: str) -> None:
        super().__init__(sent(request))
        self._word, self.fields["typed"].label = word, f"Type “{word}” to confirm"

    def clean_typed(self) -> None:
        if self.cleaned_data["typed"].casefold() != self._word.casefold():
            raise forms.ValidationError("That is not the same. Nothing was closed.")


@member_page("privacy/close-organisation/", "close_organisation", Ability.OWN, FORM)
@_with_a_recent_sign_in
def close(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    name = viewer.organisation.name
    if (form := SureForm(request, name)).is_valid():
        with refusals_beside(form):
            closing.close_organisation(viewer.member)
            current_organisation.forget(request)
            return succeeded(request, f"{name} is closed.", "home")
    effect = f"Its keys stop working, its members lose access, and {_DELETED}."
    says = " ".join([effect, _what_is_lost(viewer.organisation), _KEPT])
    return form_page(
        request, form, title=f"Close {name}?", button="Close it", back=reverse("privacy"), says=says, is_grave=True
    )


@member_page("privacy/close-account/", "close_account", Ability.SEE, FORM)
@_with_a_recent_sign_in
def close_account(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    if (form := SureForm(request, viewer.user.email)).is_valid():
        with refusals_beside(form):
            if would_close := next(filter(closing.is_alone, viewer.locked), None):
                raise session_reach.Locked(would_close.organisation)
            closing.close_account(viewer.user)
            auth.logout(request)
            return succeeded(request, "Your account is closed.", "home")
    alone = [each.organisation for each in viewer.memberships if closing.is_alone(each)]
    closed = [f"{each.name} closes with it, and {_DELETED}. {_what_is_lost(each)}" for each in alone]
    says = " ".join(["Your sign-in is deleted, and the keys that you made stop working.", *closed, _KEPT])
    return form_page(
        request, form, title="Close your account?", button="Close it", back=reverse("privacy"), says=says, is_grave=True
    )


def _what_is_lost(organisation: Organisation) -> str:
    said = ["Its running batches are cancelled, and its files and their results are deleted: download those first."]
    if stripe_api.is_on():
        said.append("Any saved card is removed, and any unpaid Checkout is cancelled.")
    if (balance_nanos := wallets.read(organisation.wallet_id).balance_nanos) > 0:
        said.append(f"Its balance of {format_usd(balance_nanos)} can no longer be spent.")
        said.append("For a refund of credit that you bought, ask the staff of this site first.")
    said.append("Its statements are in the export on the Privacy page.")
    if settings.MAIL_ENABLED:
        said.append("If its balance has moved this month, a last one is mailed when the month ends.")
    return " ".join(said)
