"""Admins have no default password: each sets their own through a link that works once."""

from allauth.account.forms import default_token_generator
from allauth.account.models import EmailAddress
from allauth.account.utils import user_pk_to_url_str
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.urls import reverse

from draftline.accounts import audit_log
from draftline.accounts.models import User
from draftline.errors import DraftlineError


@transaction.atomic
def appoint(email: str) -> User:
    """Make an admin, or promote the account that has this address.

    Any old password stops working: where mail is off, a stranger may have signed up with the address.
    """
    email = email.strip().lower()
    try:
        validate_email(email)
    except ValidationError:
        raise DraftlineError(f"{email!r} is not a mail address.", param="email") from None
    user = User.objects.filter(email=email).first() or User(email=email)
    user.is_active = user.is_staff = user.is_superuser = True
    user.set_unusable_password()
    user.save()
    EmailAddress.objects.filter(user=user).exclude(email=email).delete()
    EmailAddress.objects.filter(email=email).exclude(user=user).delete()
    EmailAddress.objects.update_or_create(user=user, email=email, defaults={"verified": True, "primary": True})
    audit_log.record(None, "admin.appointed", None, email=email)
    return user


def set_password_path(user: User) -> str:
    key = default_token_generator.make_token(user)
    return reverse("account_reset_password_from_key", kwargs={"uidb36": user_pk_to_url_str(user), "key": key})
