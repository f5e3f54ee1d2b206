"""An owner's settings for single sign-on: domains, the provider, and whether it is required."""

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from draftline.accounts import session_reach
from draftline.accounts.roles import Ability
from draftline.core import links
from draftline.core.errors import DraftlineError
from draftline.sso import connections, domains, flow, requirement
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import OnceForm, failed, form_page, noted, refusals_beside, sent, succeeded
from draftline_web.common.routes import ACT, FORM, member_page
from draftline_web.common.viewer import Viewer

_NAMED_MEMBERS = 10


class DomainForm(forms.Form):
    domain = forms.CharField(widget=forms.TextInput({"placeholder": "example.com", "autocomplete": "off"}))


class ProviderForm(EditForm):
    issuer = forms.CharField(label="Issuer URL", help_text="Such as https://id.example.com.")
    client_id = forms.CharField(label="Client ID", widget=forms.TextInput({"autocomplete": "off"}))
    secret = forms.CharField(
        label="Client secret",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="It is never shown again. Leave it empty to keep the one that is stored.",
    )
    default_role = forms.ChoiceField(
        choices=[(role.value, role.label) for role in connections.DEFAULT_ROLES],
        help_text="For those who join without an invitation.",
    )


@member_page("team/sso/", "sso_settings", Ability.OWN, FORM)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    if (form := DomainForm(sent(request))).is_valid():
        with refusals_beside(form):
            domains.claim(viewer.member, form.cleaned_data["domain"])
            return redirect("sso_settings")
    return _show(request, viewer, form)


def _show(request: HttpRequest, viewer: Viewer, form: DomainForm, recovery_code: str = "") -> HttpResponse:
    organisation, connection = viewer.organisation, connections.of(viewer.organisation)
    claims = list(organisation.sso_domains.order_by("name"))
    linked = organisation.sso_identities.filter(user__isnull=False).values("user")
    unlinked = organisation.memberships.exclude(user__in=linked).order_by("pk").values_list("user__email", flat=True)
    context = {
        "form": form,
        "domains": claims,
        "has_proved": any(each.proved_at for each in claims),
        "connection": connection,
        "redirect_uri": flow.redirect_uri(request, organisation),
        "entry": links.site(request) + reverse("sso_start", args=[organisation.slug]),
        "has_proof": connection and session_reach.has_proof(request, connection.stamp),
        "unlinked": unlinked[:_NAMED_MEMBERS],
        "more_unlinked": max(0, unlinked.count() - _NAMED_MEMBERS),
        "once": OnceForm(auto_id=False),
        "recovery_code": recovery_code,
    }
    return render(request, "draftline/sso/settings.html", context)


@member_page("team/sso/domains/<int:pk>/prove/", "prove_domain", Ability.OWN, ACT)
def prove_domain(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    try:
        domains.prove(viewer.member, domain := get_object_or_404(viewer.organisation.sso_domains, pk=pk))
    except DraftlineError as refusal:
        return failed(request, refusal.message, "sso_settings")
    return succeeded(request, f"{domain.name} is proved.", "sso_settings")


@member_page("team/sso/domains/<int:pk>/remove/", "remove_domain", Ability.OWN, ACT)
def remove_domain(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    domains.remove(viewer.member, domain := get_object_or_404(viewer.organisation.sso_domains, pk=pk))
    return succeeded(request, f"{domain.name} is removed.", "sso_settings")


@member_page("team/sso/provider/", "set_provider", Ability.OWN, FORM)
def set_provider(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    refusal, shown = None, ("issuer", "client_id", "default_role")
    if request.method == "POST":
        try:
            connections.probe(viewer.member, request.POST.get("issuer", ""))  # too slow to be done under the lock
        except DraftlineError as error:
            refusal = error
    with editing(request, viewer.organisation):
        old = connections.of(viewer.organisation)
        form = ProviderForm(sent(request), initial={name: getattr(old, name) for name in shown} if old else {})
        if form.is_valid():
            with refusals_beside(form, provider_failed="issuer"):
                if refusal and "issuer" in form.changes():
                    raise refusal
                connections.save(viewer.member, **{name: form.cleaned_data[name] for name in (*shown, "secret")})
                return succeeded(request, "The provider is saved.", "sso_settings")
    uri, back = flow.redirect_uri(request, viewer.organisation), reverse("sso_settings")
    says = f"At your OpenID Connect provider, make a web application with the redirect URI {uri}"
    return form_page(request, form, title="Your provider", button="Save provider", back=back, says=says)


@member_page("team/sso/provider/remove/", "remove_provider", Ability.OWN, ACT)
def remove_provider(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    connections.remove(viewer.member)
    return succeeded(request, "The provider is removed.", "sso_settings")


@member_page("team/sso/require/", "require_sso", Ability.OWN, ACT)
def require(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    with transaction.atomic():
        if not ((form := OnceForm(request.POST)).is_valid() and form.claim()):
            return noted(request, "That was already done. If you missed the code, make a new one.", "sso_settings")
        code = requirement.start(request, viewer.member)
    return _show(request, viewer, DomainForm(), code)


@member_page("team/sso/stop-requiring/", "stop_requiring_sso", Ability.OWN, ACT)
def stop_requiring(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    requirement.stop(viewer.member)
    if viewer.is_confined:  # such a session is shown no notices
        return succeeded(request, "Single sign-on is no longer required.", "sso_settings")
    return redirect("sso_settings")  # which shows the notice that every owner gets
