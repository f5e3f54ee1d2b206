from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.cache import cache
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from draftline.accounts import keys
from draftline.accounts.models import ApiKey
from draftline.fleet import offers
from draftline_web import snippets
from draftline_web.forms import OnceForm, refusals_beside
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
    form = KeyForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with refusals_beside(form, "name"):
            # The secret goes straight into this answer: to survive a redirect it would have to be stored.
            if created := _create_once(viewer, form):
                return _render(request, viewer, KeyForm(), *created)
            messages.info(
                request, "That key was already created, and is not shown again. If you lost it, make another."
            )
            return redirect("keys")
    return _render(request, viewer, form)


@require_POST
@signed_in
def revoke(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    key = get_object_or_404(viewer.organisation.keys, pk=pk)
    keys.revoke(key, viewer.user)
    messages.success(request, f"The key “{key.name}” is revoked.")
    return redirect("keys")


@transaction.atomic  # the cache is in SQL, so a refused name leaves the form's token unused
def _create_once(viewer: Viewer, form: KeyForm) -> tuple[ApiKey, str] | None:
    if not cache.add(f"key-form:{viewer.user.pk}:{form.cleaned_data['once']}", True, settings.SESSION_COOKIE_AGE):
        return None
    return keys.create(viewer.organisation, form.cleaned_data["name"], viewer.user)


def _render(
    request: HttpRequest, viewer: Viewer, form: KeyForm, new_key: ApiKey | None = None, secret: str | None = None
) -> HttpResponse:
    base_url = (settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}") + "/v1"
    model = offers.on_offer().first()
    context = {
        "form": form,
        "keys": page_of(viewer.organisation.keys.all(), request),
        "new_key": new_key,
        "secret": secret,
        "base_url": base_url,
        "key_variable": snippets.KEY_VARIABLE,
        "snippets": snippets.first_calls(base_url, model.name, secret) if model else [],
    }
    return render(request, "draftline/keys/page.html", context)
