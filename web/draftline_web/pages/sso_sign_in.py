"""Signing in through a provider, and the pages for a session that needs something more."""

from allauth.account.adapter import get_adapter
from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache

from draftline.accounts import current_organisation, roles, session_reach
from draftline.accounts.models import Membership, User
from draftline.core.errors import DraftlineError
from draftline.sign_in.form import AcceptingForm
from draftline.sso import flow, identities, providers, requirement
from draftline.sso.providers import Provider
from draftline.teams import invitations, members
from draftline_web.common.forms import form_page, refusals_beside, sent, succeeded
from draftline_web.common.routes import DOWNLOAD, FORM, READ, public_page


class AddressForm(forms.Form):
    email = forms.EmailField(label="Work email", widget=forms.EmailInput({"autocomplete": "email"}))


class RecoveryForm(forms.Form):
    code = forms.CharField(label="Recovery code", widget=forms.TextInput({"autocomplete": "off"}))


@public_page("sso/", "sso", FORM)
@never_cache
def by_address(request: HttpRequest) -> HttpResponse:
    form = AddressForm(sent(request), initial={"email": getattr(request.user, "email", "")})
    if form.is_valid():
        with refusals_beside(form, "email"):
            if provider := providers.for_address(email := form.cleaned_data["email"]):
                return _to_provider(request, provider, email)
            raise DraftlineError(f"Single sign-on is not set up for {email.rpartition('@')[2]}.")
    return render(request, "draftline/sso/start.html", {"form": form, "next": _next_page(request)})


@public_page("sso/start/<slug:slug>/", "sso_start", FORM)
@never_cache
def by_organisation(request: HttpRequest, slug: str) -> HttpResponse:
    """An organisation's own entry, which is also where its members land while it is locked."""
    form, provider, member = forms.Form(sent(request)), providers.of_organisation(slug), _member_in(request, slug)
    if provider is None:
        return redirect("sso")
    if form.is_valid():
        with refusals_beside(form):
            return _to_provider(request, provider)
    is_locked = member is not None and session_reach.is_locked(request, member)
    lacks_address = member is not None and not any(map(provider.serves, invitations.addresses_of(member.user)))
    context = {
        "form": form,
        "provider": provider,
        "member": member,
        "is_locked": is_locked,
        "lacks_address": lacks_address,
    }
    return render(request, "draftline/sso/organisation.html", context)


@public_page("sso/staff/", "staff_sso", FORM)
@never_cache
def for_staff(request: HttpRequest) -> HttpResponse:
    if (provider := providers.of_staff()) is None:
        raise Http404
    if (form := forms.Form(sent(request))).is_valid():
        with refusals_beside(form):
            return _to_provider(request, provider)
    says = f"Staff of this site {'must' if settings.STAFF_SSO_REQUIRED else 'can'} sign in through its provider."
    return form_page(request, form, title="Staff sign-in", button="Continue", back=reverse("account_logout"), says=says)


@public_page("sso/callback/<slug:slug>/", "sso_callback", DOWNLOAD)
@public_page("sso/staff/callback/", "staff_sso_callback", DOWNLOAD)
@never_cache
def callback(request: HttpRequest, slug: str | None = None) -> HttpResponse:
    provider, person, next_page = flow.returned(
        request, providers.of_organisation(slug) if slug else providers.of_staff()
    )
    try:
        return flow.enter(request, provider, person, next_page)
    except identities.NeedsHolder as refusal:
        if request.user.is_authenticated:  # by another provider, and the sign-in page would send them straight back
            get_adapter().logout(request)
        messages.info(request, refusal.message)
        query = {"next": next_page}
        again = reverse("sso_start", args=[slug], query=query) if slug else reverse("staff_sso", query=query)
        return redirect_to_login(again)


@public_page("sso/join/", "sso_join", FORM)
@never_cache
def join(request: HttpRequest) -> HttpResponse:
    provider, person, next_page = flow.newcomer(request)
    if (form := AcceptingForm(sent(request))).is_valid():
        return flow.enter(request, provider, person, next_page, form.policies)
    title, says = "Create your account", f"The provider has vouched for {person.email}."
    return form_page(request, form, title=title, button="Sign up", back=reverse("account_login"), says=says)


@public_page("sso/recover/<slug:slug>/", "sso_recover", FORM)
@login_required
def recover(request: HttpRequest, slug: str) -> HttpResponse:
    roles.require(member := _member_or_404(request, slug), roles.Ability.OWN)
    if (form := RecoveryForm(sent(request))).is_valid():
        with refusals_beside(form):
            requirement.recover(member, form.cleaned_data["code"])
            current_organisation.choose(request, member)
            return redirect("sso_settings")
    says = f"With it, {member.organisation.name} stops requiring single sign-on, and its owners are told."
    back = reverse("sso_start", args=[slug])
    return form_page(request, form, title="Use the recovery code", button="Stop requiring it", back=back, says=says)


@public_page("sso/leave/<slug:slug>/", "sso_leave", FORM)
@login_required
def leave(request: HttpRequest, slug: str) -> HttpResponse:
    """For a member whom the provider does not know, and who could otherwise never get out."""
    member = _member_or_404(request, slug)
    name, back = member.organisation.name, reverse("sso_start", args=[slug])
    if (form := forms.Form(sent(request))).is_valid():
        with refusals_beside(form):
            members.remove(member, member)
            current_organisation.forget(request)
            return succeeded(request, f"You have left {name}.", "home")
    says = "The keys that you made there are revoked, and any card of yours is removed."
    return form_page(request, form, title=f"Leave {name}?", button="Leave", back=back, says=says, is_grave=True)


@public_page("sso/confirm/", "sso_confirm", READ)
@login_required
def confirm(request: HttpRequest) -> HttpResponse:
    """Where a confined session lands when it asks for anything beyond its organisation."""
    if not session_reach.confined_to(request):
        return redirect(_next_page(request))
    return render(request, "draftline/sso/confirm.html", {"next": _next_page(request)})


def _to_provider(request: HttpRequest, provider: Provider, email: str = "") -> HttpResponse:
    """A page that forwards to the provider. `form-action 'self'` blocks a redirect, and it can be on any domain."""
    url = flow.begin(request, provider, _next_page(request), email)
    response = render(request, "draftline/sso/leaving.html", {"url": url})
    response["refresh"] = f"0; url={url}"
    return response


def _next_page(request: HttpRequest) -> str:
    asked = request.GET.get("next", "")
    is_ours = asked.startswith("/") and asked.isprintable() and url_has_allowed_host_and_scheme(asked, None)
    return asked if is_ours else "/"


def _member_in(request: HttpRequest, slug: str) -> Membership | None:
    theirs = request.user.memberships.filter(organisation__slug=slug) if isinstance(request.user, User) else []
    return next(iter(session_reach.visible(request, list(theirs))), None)


def _member_or_404(request: HttpRequest, slug: str) -> Membership:
    if (member := _member_in(request, slug)) is None:
        raise Http404
    return member
