"""An organisation's legal name, address, tax id and billing contacts. A change applies to statements not yet issued."""

from typing import Any

from allauth.account.models import EmailAddress
from django.db import transaction

from draftline.accounts import audit_log, roles
from draftline.accounts.models import Membership, Organisation
from draftline.core.errors import DraftlineError
from draftline.core.text import mail_address, postal_identity
from draftline.statements.models import Details

MOST_CONTACTS = 5


def of(organisation: Organisation) -> Details:
    return Details.objects.filter(organisation=organisation).first() or Details(organisation=organisation)


@transaction.atomic
def change(by: Membership, **given: Any) -> None:
    """Set the fields that are given, and keep the others."""
    details = of(roles.locked(by, roles.Ability.PAY).organisation)
    given |= postal_identity(given)
    if "contacts" in given:
        given["contacts"] = sorted({mail_address(each, param="contacts") for each in given["contacts"]})
        if len(given["contacts"]) > MOST_CONTACTS:
            raise DraftlineError(f"Give at most {MOST_CONTACTS} addresses.", param="contacts")
    if changes := {name: value for name, value in given.items() if getattr(details, name) != value}:
        vars(details).update(changes)
        details.save()
        audit_log.record(by.user, "billing_details.changed", by.organisation, **changes)


def add_contacts(organisation: Organisation, addresses: list[str]) -> None:
    if addresses:
        details = of(organisation)
        details.contacts = sorted({*details.contacts, *addresses})
        details.save()


def forget_contact(member: Membership) -> None:
    details = of(member.organisation)
    verified = EmailAddress.objects.filter(user=member.user, verified=True).values_list("email", flat=True)
    if theirs := {member.user.email, *verified} & set(details.contacts):
        details.contacts = sorted(set(details.contacts) - theirs)
        details.save()
