"""The Keys page: making, limiting, rotating and revoking API keys."""

from datetime import timedelta

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from draftline.accounts import roles
from draftline.accounts.models import ApiKey
from draftline.accounts.roles import Ability
from draftline.catalogue import access
from draftline.core import links
from draftline.core.errors import DraftlineError
from draftline.keys import api_keys, key_limits
from draftline_web.common.editing import editing
from draftline_web.common.forms import OnceForm, form_page, noted, refusals_beside, sent, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, FORM, member_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages import snippets
from draftline_web.pages.key_limits_form import FIELD_BY_REFUSAL, KeyLimitsForm
from draftline_web.pages.public import offered_to


class RotateForm(OnceForm):
    overlap_hours = forms.TypedChoiceField(
        label="The old secret stops working",
        coerce=int,
        choices=[(0, "At once"), (1, "In an hour"), (24, "In a day"), (168, "In a week")],
        help_text="An overlap gives you time to deploy the new one.",
    )


class KeyForm(OnceForm):
    name = forms.CharField(
        label="Key name",
        required=False,
        widget=forms.TextInput({"placeholder": "Such as laptop or staging", "autocomplete": "off", "maxlength": 100}),
    )


@member_page("keys/", "keys", Ability.SEE, FORM, to_send=Ability.USE)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form, limits_form = KeyForm(sent(request)), KeyLimitsForm(sent(request), viewer.organisation)
    if form.is_valid() and limits_form.is_valid():
        try:
            with transaction.atomic():
                roles.locked(viewer.member, Ability.USE)  # a removal either comes first or revokes this key
                if not form.claim():
                    message = "That key was already created, and is not shown again. If you lost it, make another."
                    return noted(request, message, "keys")
                name = form.cleaned_data["name"] or "Unnamed key"
                key, secret = key_limits.create_key(viewer.organisation, name, viewer.user, **limits_form.changes())
        except DraftlineError as refusal:
            field = FIELD_BY_REFUSAL.get(refusal.code)
            (limits_form if field else form).add_error(field or "name", refusal.message)
        else:
            # The secret goes straight into this answer: to survive a redirect it would have to be stored.
            return _render(request, viewer, KeyForm(), KeyLimitsForm(None, viewer.organisation), key, secret)
    return _render(request, viewer, form, limits_form)


@member_page("keys/<int:pk>/", "key_limits", Ability.USE, FORM)
def change_limits(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    key = get_object_or_404(viewer.organisation.keys, pk=pk)
    if key.revoked_at:
        return noted(request, f"The key “{key.name}” is revoked, so its limits cannot be changed.", "keys")
    with editing(request, key):
        form = KeyLimitsForm(sent(request), viewer.organisation, key_limits.read(key))
        if form.is_valid():
            with refusals_beside(form, **FIELD_BY_REFUSAL):
                key_limits.change(key, viewer.user, **form.changes())
                return succeeded(request, f"The limits of the key “{key.name}” are saved.", "keys")
    [shown] = key_limits.with_spending([key])
    return render(request, "draftline/keys/limits.html", {"key": key, "spending": shown.spending, "limits_form": form})


@member_page("keys/<int:pk>/revoke/", "revoke_key", Ability.USE, ACT)
def revoke(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    key = get_object_or_404(api_keys.listed(viewer.organisation), pk=pk)
    api_keys.revoke(key, viewer.user)
    return succeeded(request, f"The key “{key.name}” is revoked.", "keys")


@member_page("keys/<int:pk>/rotate/", "rotate_key", Ability.USE, FORM)
def rotate(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    key, form = get_object_or_404(api_keys.listed(viewer.organisation), pk=pk), RotateForm(sent(request))
    if form.is_valid():
        with refusals_beside(form), transaction.atomic():
            roles.locked(viewer.member, Ability.USE)
            if not form.claim():
                message = "That key was already rotated. If you lost its new secret, rotate it again."
                return noted(request, message, "keys")
            secret = api_keys.rotate(key, viewer.user, timedelta(hours=form.cleaned_data["overlap_hours"]))
            return _render(request, viewer, KeyForm(), KeyLimitsForm(None, viewer.organisation), key, secret)
    says = "It gets a new secret. Its name, its limits and what it has spent stay as they are."
    return form_page(request, form, title=f"Rotate “{key.name}”", button="Rotate key", back=reverse("keys"), says=says)


def live_context(request: HttpRequest, viewer: Viewer) -> dict[str, object]:
    listed = page_of(viewer.organisation.keys.exclude(is_playground=True, revoked_at__isnull=False), request)
    return {"keys": listed, "rows": key_limits.with_spending(listed.rows)}


def _render(
    request: HttpRequest,
    viewer: Viewer,
    form: KeyForm,
    limits_form: KeyLimitsForm,
    new_key: ApiKey | None = None,
    secret: str | None = None,
) -> HttpResponse:
    base_url = links.site(request) + "/v1"
    allowed = new_key.allowed_models.values() if new_key else ()
    first = next((each for each in offered_to(request) if access.allows(allowed, each.model.pk)), None)
    context = {
        "form": form,
        "limits_form": limits_form,
        **live_context(request, viewer),
        "new_key": new_key,
        "secret": secret,
        "base_url": base_url,
        "key_variable": snippets.KEY_VARIABLE,
        "snippets": snippets.first_calls(base_url, first.model.name, secret, first.traits.kind) if first else [],
        "kind": first and first.traits.kind,
    }
    return render(request, "draftline/keys/page.html", context)
