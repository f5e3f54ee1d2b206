"""What becomes of open sessions: when a confined one ends or is released, and when staff need their provider."""

from typing import Any

from allauth.account.signals import authentication_step_completed
from django.conf import settings
from django.contrib.auth.middleware import get_user
from django.contrib.auth.models import AnonymousUser
from django.dispatch import receiver
from django.http import HttpRequest

from draftline.accounts import session_reach
from draftline.accounts.models import User
from draftline.sso import providers


def user_of(request: HttpRequest) -> User | AnonymousUser:
    """A session's user. A confined session ends with its proof or its membership, and is never one of staff."""
    user = get_user(request)
    if isinstance(user, User) and (organisation_id := session_reach.confined_to(request)):
        member = user.memberships.filter(organisation=organisation_id)
        stamp = member.values_list("organisation__sso__stamp", flat=True).first()
        if user.is_staff or not (stamp and session_reach.has_proof(request, stamp)):
            request.session.flush()
            return AnonymousUser()
    return user


def awaits_staff_provider(request: HttpRequest) -> bool:
    provider = providers.of_staff() if settings.STAFF_SSO_REQUIRED else None
    return bool(provider and request.user.is_staff and not session_reach.has_proof(request, provider.stamp))


@receiver(authentication_step_completed)
def _release_for_the_holder(request: HttpRequest, method: str, reauthenticated: bool = False, **_: Any) -> None:
    """The password, or a code that was mailed, shows that this is the account's holder and not only its provider."""
    if reauthenticated and method in ("password", "code"):
        request.session.cycle_key()
        session_reach.release(request)
