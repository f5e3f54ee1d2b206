"""Management tokens, for a customer's own systems."""

from typing import Any

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from draftline.accounts import tokens
from draftline.accounts.roles import Ability
from draftline.core import links
from draftline_web.common.forms import DayField, OnceForm, noted, refusals_beside, sent, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, FORM, member_page
from draftline_web.common.viewer import Viewer


class TokenForm(OnceForm):
    name = forms.CharField(label="Token name", max_length=100, widget=forms.TextInput({"autocomplete": "off"}))
    expires_at = DayField(
        label="Works until",
        to_its_end=True,
        required=False,
        help_text="To the end of this day, in UTC. Leave it empty for no end.",
    )
    scopes = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple, error_messages={"required": "Tick at least one."}
    )

    def __init__(self, data: Any, viewer: Viewer) -> None:
        super().__init__(data)
        scopes: Any = self.fields["scopes"]
        scopes.choices = [(each, f"{tokens.SCOPES[each][0]} ({each})") for each in tokens.scopes_for(viewer.member)]


@member_page("keys/tokens/", "tokens", Ability.SEE, FORM)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form, secret = TokenForm(sent(request), viewer), None
    if form.is_valid():
        with refusals_beside(form), transaction.atomic():
            if not form.claim():
                return noted(request, "That token was already made. If you lost it, make another.", "tokens")
            given = form.cleaned_data
            _, secret = tokens.create(viewer.member, given["name"], given["scopes"], given["expires_at"])
    context = {
        "form": TokenForm(None, viewer) if secret else form,
        "secret": secret,
        "tokens": page_of(tokens.listed_for(viewer.member), request),
        "address": links.site(request),
    }
    return render(request, "draftline/keys/tokens.html", context)


@member_page("keys/tokens/<int:pk>/revoke/", "revoke_token", Ability.SEE, ACT)
def revoke(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    tokens.revoke(token := get_object_or_404(tokens.listed_for(viewer.member), pk=pk), viewer.member)
    return succeeded(request, f"The token “{token.name}” is revoked.", "tokens")
