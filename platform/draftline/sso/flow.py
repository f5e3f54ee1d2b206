"""A sign-in through a provider, from leaving the site to an open session.

allauth keeps the state, and runs the stages of signing in, such as the second factor.
"""

import secrets
import time
from dataclasses import asdict
from typing import Any

from allauth.account.adapter import get_adapter
from allauth.account.utils import perform_login
from allauth.socialaccount.internal import statekit
from allauth.socialaccount.providers.oauth2.utils import generate_code_challenge
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse

from draftline.accounts import current_organisation, session_reach
from draftline.accounts.models import Organisation, User
from draftline.core import links
from draftline.core.errors import DraftlineError, forbidden
from draftline.site.models import Policy
from draftline.sso import identities, oidc, providers
from draftline.sso.oidc import Person
from draftline.sso.providers import Provider

_NEWCOMER = "sso_newcomer"


def redirect_uri(request: HttpRequest, organisation: Organisation | None) -> str:
    """Each provider has its own, so that none can send a person on to another and be handed that one's code."""
    path = reverse("sso_callback", args=[organisation.slug]) if organisation else reverse("staff_sso_callback")
    return links.site(request) + path


def begin(request: HttpRequest, provider: Provider, next_page: str, email: str = "") -> str:
    """The address at the provider to which the browser is to go."""
    address, challenge, nonce = oidc.discover(provider).authorize, generate_code_challenge(), secrets.token_urlsafe()
    kept = {"verifier": challenge["code_verifier"], "nonce": nonce, "next": next_page, "user": request.user.pk}
    query = {
        "response_type": "code",
        "scope": "openid email",
        "client_id": provider.client_id,
        "redirect_uri": redirect_uri(request, provider.organisation),
        "state": statekit.stash_state(request, provider_id=provider.stamp, state=kept),
        "nonce": nonce,
        "code_challenge": challenge["code_challenge"].decode(),
        "code_challenge_method": "S256",
    }
    return str(address.update_query(query | {"login_hint": email} if email else query))


def returned(request: HttpRequest, provider: Provider | None) -> tuple[Provider, Person, str]:
    """Whom the provider's answer vouches for, and the page that they were going to."""
    if "error" in request.GET:
        raise forbidden(f"The provider did not sign you in{oidc.error_code(request.GET['error'])}.")
    state = request.GET.get("state", "")
    kept = provider and statekit.unstash_state(request, state_id=state, provider_id=provider.stamp)
    # Whoever has signed in since it began did not agree to be linked.
    if not (provider and kept and kept["user"] == request.user.pk):
        raise _expired()
    person = oidc.identify(
        provider,
        code=request.GET.get("code", ""),
        redirect_uri=redirect_uri(request, provider.organisation),
        verifier=kept["verifier"],
        nonce=kept["nonce"],
    )
    return provider, person, kept["next"]


def enter(
    request: HttpRequest, provider: Provider, person: Person, next_page: str, accepted: list[Policy] | None = None
) -> HttpResponse:
    """Open a session for the person, or add the provider's proof to the one that they opened themselves."""
    user, organisation = request.user, provider.organisation
    signed_in = user if isinstance(user, User) and not session_reach.confined_to(request) else None
    request.session.pop(_NEWCOMER, None)
    try:
        user = identities.admit(provider, person, signed_in, accepted or ())
    except identities.NeedsAcceptance:
        assert organisation
        where = {"slug": organisation.slug, "stamp": provider.stamp, "next": next_page, "at": time.time()}
        request.session[_NEWCOMER] = where | {"person": asdict(person)}
        return HttpResponseRedirect(reverse("sso_join"))
    if signed_in:
        request.session.cycle_key()
        session_reach.add_proof(request, provider.stamp)
        if organisation:
            current_organisation.choose(request, user.memberships.get(organisation=organisation))
        return HttpResponseRedirect(next_page)
    if request.user.is_authenticated:
        get_adapter().logout(request)
    # This travels with the sign-in through its stages, and counts only when `mark_session` gets it at their end.
    vouched = {"stamp": provider.stamp, "organisation": organisation.pk if organisation else None}
    response: HttpResponse = perform_login(
        request, user, email_verification="none", redirect_url=next_page, signal_kwargs={"sso": vouched}
    )
    return response


def mark_session(request: HttpRequest, signal_kwargs: dict[str, Any] | None) -> None:
    """Give a session that has just opened the proof and the bounds of the provider that opened it, if one did."""
    if vouched := (signal_kwargs or {}).get("sso"):
        session_reach.add_proof(request, vouched["stamp"])
        if vouched["organisation"]:
            session_reach.confine(request, vouched["organisation"])


def newcomer(request: HttpRequest) -> tuple[Provider, Person, str]:
    """What `returned` gave for someone who has yet to accept the legal pages."""
    kept = request.session.get(_NEWCOMER)
    provider = providers.of_organisation(kept["slug"]) if kept else None
    if not (kept and provider and provider.stamp == kept["stamp"] and time.time() < kept["at"] + statekit.STATE_TTL):
        raise _expired()
    return provider, Person(**kept["person"]), kept["next"]


def _expired() -> DraftlineError:
    return DraftlineError("This sign-in has expired, or was begun in another browser. Start again.")
