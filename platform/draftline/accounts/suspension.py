"""Suspension, by which staff stop an organisation's requests. Its members still sign in, and its credit stays."""

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.core.errors import forbidden
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import one_line


def suspend(organisation: Organisation, actor: Actor, *, reason: str) -> None:
    _set(organisation, actor, one_line(reason, what="reason", max_length=200, param="reason"))


def lift(organisation: Organisation, actor: Actor) -> None:
    _set(organisation, actor, "")


def check(reason: str) -> None:
    """Refuse a suspended organisation. `reason` is its `suspended_for`."""
    if reason:
        raise forbidden(f"This organisation is suspended: {reason.rstrip('.')}. Contact the staff of this site.")


@transaction.atomic
def _set(organisation: Organisation, actor: Actor, reason: str) -> None:
    if Organisation.objects.filter(pk=organisation.pk).exclude(suspended_for=reason).update(suspended_for=reason):
        action, details = ("suspended", {"reason": reason}) if reason else ("suspension_lifted", {})
        audit_log.record(actor, f"organisation.{action}", organisation, **details)
    if reason:
        from draftline_billing.payments import auto_top_up  # it loads Stripe's library, which few commands need

        auto_top_up.turn_off(organisation.wallet_id)
    organisation.suspended_for = reason


SUSPEND = Action(
    "Suspension",
    "accounts.change_organisation",
    suspend,
    (Field("reason", Kind.TEXT, "Reason", "The organisation's members and programs see it.", required=True),),
)
