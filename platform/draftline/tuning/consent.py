"""An owner's choice of whether the organisation's prompts and answers are kept, and for how long."""

from typing import Any

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.models import Membership, Organisation, User
from draftline.core import rows
from draftline.core.errors import DraftlineError, forbidden
from draftline.tuning import deletion
from draftline.tuning.models import MAX_DAYS, Consent
from draftline_billing.database import database_now


def of(organisation: Organisation) -> Consent:
    found = Consent.objects.filter(organisation=organisation).first()
    return found or Consent(organisation=organisation, kept_from=database_now())


def choose(organisation: Organisation, owner: User, **choice: Any) -> Consent:
    """Set `days` or `shares`, and keep the other. With no days, keeping stops and what was kept is deleted."""
    consent = record(organisation, owner, **choice)
    deletion.erase(consent)
    return consent


def record(organisation: Organisation, owner: User, **choice: Any) -> Consent:
    """Like `choose`, without the deletion, which can take long.

    A caller that holds a lock deletes after releasing it.
    """
    require_owner(organisation, owner)
    with transaction.atomic():
        consent = _locked(organisation)
        days = choice.get("days", consent.days)
        shares = choice.get("shares", consent.shares and days is not None)
        if days is not None and not 1 <= days <= MAX_DAYS:
            raise DraftlineError(f"Text can be kept for 1 to {MAX_DAYS} days.", param="days")
        if shares and days is None:
            raise DraftlineError("Only text that is kept can be shared. Give the days to keep it for.", param="shares")
        if (consent.days, consent.shares) == (days, shares):
            return consent
        is_narrower = (consent.days or 0) > (days or 0) or (consent.shares and not shares)
        # More days must not bring back what has expired and is waiting for the sweep.
        consent.kept_from = deletion.oldest_kept(consent) if days else database_now()
        consent.days, consent.shares = days, shares
        consent.save()
        audit_log.record(owner, "traffic.consent_set", organisation, days=days, shares=shares)
        if is_narrower:
            deletion.cancel_tunings(organisation)
    return consent


def delete_kept(organisation: Organisation, owner: User) -> None:
    """Delete all that is kept of an organisation's. Later requests are still kept."""
    require_owner(organisation, owner)
    with transaction.atomic():
        consent = _locked(organisation)
        consent.kept_from = database_now()
        consent.save()
        audit_log.record(owner, "traffic.deleted", organisation)
        deletion.cancel_tunings(organisation)
    deletion.erase(consent)


def require_owner(organisation: Organisation, user: User) -> None:
    if not organisation.memberships.filter(user=user, role=Membership.Role.OWNER).exists():
        raise forbidden("Only an owner of the organisation can manage its kept text. Ask one of them.")


def _locked(organisation: Organisation) -> Consent:
    rows.lock(organisation)  # as the form does, since there may be no consent to lock yet
    Consent.objects.get_or_create(organisation=organisation, defaults={"kept_from": database_now()})
    return Consent.objects.select_for_update().get(organisation=organisation)
