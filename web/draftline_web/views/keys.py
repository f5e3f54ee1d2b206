from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.cache import cache
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from draftline import links
from draftline.accounts import key_limits, keys
from draftline.accounts.key_limits import KeyLimits
from draftline.accounts.models import ApiKey
from draftline.errors import DraftlineError
from draftline.fleet import offers
from draftline_web import snippets
from draftline_web.forms import OnceForm, refusals_beside
from draftline_web.limit_forms import FIELD_BY_REFUSAL, KeyLimitsForm
from draftline_web.paging import page_of
from draftline_web.viewer import Viewer, signed_in


class KeyForm(OnceForm):
    name = forms.CharField(
        label="Key name",
        required=False,
        widget=forms.TextInput({"placeholder": "Such as laptop or staging", "autocomplete": "off", "maxlength": 100}),
    )

    def clean_name(self) -> str:
        return self.cleaned_data["name"] or "Unnamed key"


@require_http_methods(["GET", "HEAD", "POST"])
@signed_in
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    sent = request.POST if request.method == "POST" else None
    form, limits_form = KeyForm(sent), KeyLimitsForm(sent, KeyLimits())
    if form.is_valid() and limits_form.is_valid():
        try:
            created = _create_once(viewer, form, limits_form)
        except DraftlineError as refusal:
            field = FIELD_BY_REFUSAL.get(refusal.code)
            (limits_form if field else form).add_error(field or "name", refusal.message)
        else:
            # The secret goes straight into this answer: to survive a redirect it would have to be stored.
            if created:
                return _render(request, viewer, KeyForm(), KeyLimitsForm(None, KeyLimits()), *created)
            messages.info(
                request, "That key was already created, and is not shown again. If you lost it, make another."
            )
            return redirect("keys")
    return _render(request, viewer, form, limits_form)


@require_http_methods(["GET", "HEAD", "POST"])
@signed_in
def change_limits(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    key = get_object_or_404(viewer.organisation.keys, pk=pk)
    if key.revoked_at:
        messages.info(request, f"The key “{key.name}” is revoked, so its limits cannot be changed.")
        return redirect("keys")
    form = KeyLimitsForm(request.POST if request.method == "POST" else None, key_limits.read(key))
    if form.is_valid():
        with refusals_beside(form, None, **FIELD_BY_REFUSAL):
            key_limits.change(key, viewer.user, **form.changes())
            messages.success(request, f"The limits of the key “{key.name}” are saved.")
            return redirect("keys")
    [shown] = key_limits.with_spending(viewer.organisation, [key])
    return render(request, "draftline/keys/limits.html", {"key": key, "spending": shown.spending, "limits_form": form})


@require_POST
@signed_in
def revoke(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    key = get_object_or_404(viewer.organisation.keys, pk=pk)
    keys.revoke(key, viewer.user)
    messages.success(request, f"The key “{key.name}” is revoked.")
    return redirect("keys")


@transaction.atomic  # the cache is in SQL, so a refused name leaves the form's token unused
def _create_once(viewer: Viewer, form: KeyForm, limits_form: KeyLimitsForm) -> tuple[ApiKey, str] | None:
    if not cache.add(f"key-form:{viewer.user.pk}:{form.cleaned_data['once']}", True, settings.SESSION_COOKIE_AGE):
        return None
    return key_limits.create_key(viewer.organisation, form.cleaned_data["name"], viewer.user, **limits_form.changes())


def _render(
    request: HttpRequest,
    viewer: Viewer,
    form: KeyForm,
    limits_form: KeyLimitsForm,
    new_key: ApiKey | None = None,
    secret: str | None = None,
) -> HttpResponse:
    base_url = links.site(request) + "/v1"
    model = offers.on_offer().first()
    listed = page_of(viewer.organisation.keys.all(), request)
    context = {
        "form": form,
        "limits_form": limits_form,
        "keys": listed,
        "rows": key_limits.with_spending(viewer.organisation, listed.rows),
        "new_key": new_key,
        "secret": secret,
        "base_url": base_url,
        "key_variable": snippets.KEY_VARIABLE,
        "snippets": snippets.first_calls(base_url, model.name, secret) if model else [],
    }
    return render(request, "draftline/keys/page.html", context)
