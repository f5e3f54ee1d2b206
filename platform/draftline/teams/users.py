"""Staff's actions on users: appointing an admin, changing access, and helping someone back in.

Admins have no default password: each sets their own through a link that works once.
"""

from typing import Any

from allauth.account.forms import default_token_generator
from allauth.account.models import EmailAddress
from allauth.account.utils import user_pk_to_url_str
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.db import transaction
from django.urls import reverse

from draftline.accounts import audit_log
from draftline.accounts.models import Invitation, User
from draftline.core import rows
from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import SUPERUSER, Action, Field, Kind
from draftline.core.text import mail_address
from draftline.keys import api_keys
from draftline.outbox import notices
from draftline.payments import payers


@transaction.atomic
def appoint(email: str) -> User:
    """Make an admin, or promote the account that has this address.

    Every old way in stops working: where mail is off, a stranger may have signed up with the address.
    """
    email = mail_address(email, param="email")
    user = User.objects.select_for_update(no_key=True).filter(email=email).first() or User(email=email)
    user.is_active = user.is_staff = user.is_superuser = True
    user.set_unusable_password()
    user.save()
    Authenticator.objects.filter(user=user).delete()
    SocialAccount.objects.filter(user=user).delete()
    user.sso_identities.filter(organisation=None).delete()  # a customer's provider opens no staff account anyway
    EmailAddress.objects.filter(user=user).exclude(email=email).delete()
    EmailAddress.objects.filter(email=email).exclude(user=user).delete()
    EmailAddress.objects.update_or_create(user=user, email=email, defaults={"verified": True, "primary": True})
    audit_log.record(None, "admin.appointed", None, email=email)
    return user


@transaction.atomic
def change_user(user: User, actor: User, **changes: Any) -> None:
    """Set any of `is_active`, `is_staff`, `is_superuser` and `groups`, and keep the others."""
    rows.lock(user)
    if not changes:
        return
    if (groups := changes.pop("groups", None)) is not None:
        user.groups.set(groups)
    for name, value in changes.items():
        if user == actor and not value:
            raise DraftlineError("You cannot take away your own access. Ask another superuser.", param=name)
        setattr(user, name, value)
    user.save(update_fields=list(changes))
    if not user.is_active:
        for member in user.memberships.all():
            api_keys.revoke_those_of(user, member.organisation, actor)
            payers.forget(member)  # they can no longer sign in to remove their card
        Invitation.objects.filter(invited_by=user).delete()  # they have seen each link
    access = {"active": user.is_active, "staff": user.is_staff, "superuser": user.is_superuser}
    audit_log.record(actor, "user.changed", None, email=user.email, groups=list(map(str, user.groups.all())), **access)


def make_password_path(user: User, actor: User) -> str:
    """A link that sets a user's password, written to the audit log. It stands in for a reset while mail is off."""
    audit_log.record(actor, "user.password_link_made", None, email=user.email)
    return set_password_path(user)


@transaction.atomic
def turn_off_second_factor(user: User, actor: User) -> None:
    """Remove the second factor of someone who has lost both their authenticator and their recovery codes."""
    if Authenticator.objects.filter(user=user).delete()[0]:
        audit_log.record(actor, "user.second_factor_removed", None, email=user.email)
        body = "The staff of this site removed it. If you did not ask for that, change your password and contact them."
        notices.tell(user, "Your second factor was removed", f"Your account has no second factor. {body}")


def set_password_path(user: User) -> str:
    key = default_token_generator.make_token(user)
    return reverse("account_reset_password_from_key", kwargs={"uidb36": user_pk_to_url_str(user), "key": key})


# Whoever can change users can give themselves every other permission.
CHANGE_USER = Action(
    "UserChanges",
    SUPERUSER,
    change_user,
    (
        Field("is_active", Kind.SWITCH, "Active", "Switching it off also revokes the keys that they made, for good."),
        Field("is_staff", Kind.SWITCH, "Staff", "They can open the console, with their groups' permissions."),
        Field("is_superuser", Kind.SWITCH, "Superuser", "As staff, they have every permission."),
        Field("groups", Kind.RECORDS, "Staff groups", clearable=True, table="auth.Group"),
    ),
)
