"""Which account a provider's word opens, and who may join its organisation.

A provider can vouch for anyone in its domain, so its word alone never links an account that somebody already uses.
"""

from collections.abc import Iterable

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from draftline.accounts import audit_log, roles, suspension
from draftline.accounts.models import Organisation, User
from draftline.core.errors import DraftlineError, conflict, forbidden
from draftline.outbox import notices
from draftline.site import policies, profile
from draftline.site.models import Policy
from draftline.sso.models import Connection, Identity
from draftline.sso.oidc import Person
from draftline.sso.providers import Provider
from draftline.teams import invitations


class NeedsHolder(DraftlineError):
    """The account opens only when its holder has first signed in without this provider."""


class NeedsAcceptance(Exception):
    """A new account must first accept the site's legal pages."""


def admit(provider: Provider, person: Person, signed_in: User | None, accepted: Iterable[Policy] = ()) -> User:
    """Find or make a person's account, and their membership. `signed_in` did so by a way of their own."""
    try:
        with transaction.atomic():
            if provider.organisation is None:
                return _admit_staff(provider, person, signed_in)
            roles.lock_team(provider.organisation)
            if not Connection.objects.filter(organisation=provider.organisation, stamp=provider.stamp).exists():
                raise conflict("The organisation's provider changed just now. Try again.")
            return _admit_member(provider, provider.organisation, person, signed_in, list(accepted))
    except IntegrityError:
        raise conflict(f"The account of {person.email} changed just now. Try again.") from None


def _admit_staff(provider: Provider, person: Person, signed_in: User | None) -> User:
    user = _account_of(provider, person, signed_in)
    if not (user and user.is_staff):
        raise forbidden(f"{person.email} has no staff account. A superuser of this site can appoint you.")
    identity = user.sso_identities.filter(organisation=None).first()
    # The operator chose this provider, so an address that it has verified is enough for a first link.
    if not signed_in and not (_is_same(identity, provider, person) if identity else person.is_verified):
        raise _needs_holder(person)
    _link(provider, person, user, identity)
    return user


def _admit_member(
    provider: Provider, organisation: Organisation, person: Person, signed_in: User | None, accepted: list[Policy]
) -> User:
    user = _account_of(provider, person, signed_in)
    identity = user.sso_identities.filter(organisation=organisation).first() if user else None
    role = None
    if not (user and organisation.memberships.filter(user=user).exists()):
        role = _role_for_newcomer(provider, organisation, person, user)
    if user is None or (not signed_in and _was_never_used(user)):
        user = _sign_up(person.email, user, accepted)
    elif not signed_in:
        # After the owners changed the provider, all subjects are new, and the holder's consent carries over.
        is_linked = identity and (identity.client_hash != provider.client_hash or identity.subject == person.subject)
        if user.is_staff or not is_linked:
            raise _needs_holder(person)
    _link(provider, person, user, identity)
    if role:
        organisation.invitations.filter(email=person.email).delete()
        organisation.memberships.create(user=user, role=role)
        audit_log.record(user, "member.joined", organisation, email=user.email, role=role, through="single sign-on")
    return user


def _account_of(provider: Provider, person: Person, signed_in: User | None) -> User | None:
    """The account that is linked to this subject, or else the one that has this address."""
    linked = Identity.objects.filter(
        organisation=provider.organisation, client_hash=provider.client_hash, subject=person.subject
    )
    verified = EmailAddress.objects.filter(email=person.email, verified=True)
    user = (
        User.objects.filter(pk__in=linked.values("user")).first()
        or User.objects.filter(pk__in=verified.values("user")).first()
        or User.objects.filter(email__iexact=person.email).first()
    )
    if signed_in and user != signed_in:
        remedy = (
            "Sign out first, or choose another account at the provider."
            if user
            else "To keep this account, first add that address to it. Otherwise, sign out first."
        )
        raise forbidden(
            f"You are signed in as {signed_in.email}, but the provider vouched for {person.email}. {remedy}"
        )
    if user and not user.is_active:
        raise forbidden("This account is deactivated. Contact the staff of this site.")
    return user


def _role_for_newcomer(provider: Provider, organisation: Organisation, person: Person, user: User | None) -> str:
    suspension.check(organisation.suspended_for)
    if invitation := organisation.invitations.filter(email=person.email, expires_at__gt=timezone.now()).first():
        return invitation.role
    # Leaving counts too, or it would be a way to swap one's role for the default.
    addresses = [person.email, *invitations.addresses_of(user)] if user else [person.email]
    was_linked = Q(client_hash=provider.client_hash, subject=person.subject) | Q(email=person.email)
    if (
        organisation.sso_identities.filter(was_linked | Q(user=user) if user else was_linked).exists()
        or organisation.events.filter(
            action__in=["member.removed", "member.left"], details__email__in=addresses
        ).exists()
    ):
        raise forbidden(f"You are no longer a member of {organisation.name}. Ask one of its owners to invite you.")
    return organisation.sso.default_role


def _was_never_used(user: User) -> bool:
    """Whether an account is only a sign-up that nobody confirmed, which anyone can make for any address."""
    return not (user.last_login or user.is_staff or EmailAddress.objects.filter(user=user, verified=True).exists())


def _sign_up(email: str, unused: User | None, accepted: list[Policy]) -> User:
    if profile.read().sign_ups_paused:
        raise forbidden("Sign-ups are paused on this site, so no account can be made for you now.")
    if not accepted and policies.in_force().exists():
        raise NeedsAcceptance
    user = unused or User(email=email)
    user.set_unusable_password()  # whoever began that sign-up must keep no way in
    user.save()
    for table in (Authenticator, SocialAccount, EmailAddress):
        table.objects.filter(user=user).delete()
    EmailAddress.objects.create(user=user, email=email, verified=True, primary=True)
    policies.accept(user, accepted)
    return user


def _is_same(identity: Identity, provider: Provider, person: Person) -> bool:
    return (identity.client_hash, identity.subject) == (provider.client_hash, person.subject)


def _link(provider: Provider, person: Person, user: User, identity: Identity | None) -> None:
    organisation = provider.organisation
    link = {"client_hash": provider.client_hash, "subject": person.subject}
    if not (identity and _is_same(identity, provider, person)):
        Identity.objects.filter(organisation=organisation, user=None, **link).delete()  # of an account since closed
        audit_log.record(user, "sso.account_linked", organisation, email=person.email, issuer=provider.issuer)
        if user.last_login:
            whose = f"“{organisation.name}”" if organisation else "this site's staff"
            body = f"Your account is now linked to the single sign-on of {whose}."
            notices.tell(user, "Your account was linked to single sign-on", body)
    Identity.objects.update_or_create(organisation=organisation, user=user, defaults=link | {"email": person.email})


def _needs_holder(person: Person) -> NeedsHolder:
    return NeedsHolder(
        f"{person.email} has an account here that this provider cannot open by itself. "
        "First sign in to it as you usually do, or reset its password. Then continue with single sign-on."
    )
