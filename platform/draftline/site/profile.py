"""The site's name, its seller, and the switch for sign-ups."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import mail_address, one_line, postal_identity
from draftline.site.models import Profile
from draftline_billing.database import exclusive_transaction

LOCK = "site"  # under which its details and its legal pages change


def read() -> Profile:
    return Profile.objects.defer("logo").first() or Profile()


def subject(text: str) -> str:
    """A mail's subject, with the site's name in front."""
    return f"[{read().name}] {text}"


def change(actor: Actor, **given: Any) -> None:
    """Set the fields that are given, and keep the others."""
    given |= postal_identity(given)
    if "name" in given:
        given["name"] = one_line(given["name"], what="site's name", max_length=50)
    if given.get("support_email"):
        given["support_email"] = mail_address(given["support_email"], param="support_email")
    with changing() as profile:
        if changes := {name: value for name, value in given.items() if getattr(profile, name) != value}:
            vars(profile).update(changes)
            audit_log.record(actor, "site.changed", None, changes=changes)


@contextmanager
def changing() -> Iterator[Profile]:
    with exclusive_transaction(LOCK):
        yield (profile := Profile.objects.first() or Profile())
        profile.save()


CHANGE_SITE = Action(
    "SiteProfile",
    "site.change_profile",
    change,
    (
        Field("name", Kind.TEXT, "Site name", "On pages, in mail and on statements."),
        Field("support_email", Kind.TEXT, "Support address", clearable=True),
        Field("legal_name", Kind.TEXT, "Legal name", "As statements are to show it.", clearable=True),
        Field("tax_id", Kind.TEXT, "Tax id", "Such as a VAT number.", clearable=True),
        Field("address", Kind.LINES, "Address", clearable=True),
        Field("sign_ups_paused", Kind.SWITCH, "Sign-ups are paused"),
    ),
)
