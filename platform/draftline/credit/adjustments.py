"""Staff's changes to credit: granting, revoking and refunding, each written to the audit log."""

import uuid
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import one_line
from draftline.usage import receipts
from draftline.usage.models import Receipt
from draftline_billing.errors import BillingError
from draftline_billing.ledger import charges, grants
from draftline_billing.models import Grant

MAX_REASON_LENGTH = 200  # what a grant's description holds
MOST_REVOKED_AT_ONCE = 500


class RevokedCredit(NamedTuple):
    grants: int
    nanos: int


@transaction.atomic
def grant(
    organisation: Organisation,
    amount_nanos: int,
    actor: Actor,
    *,
    reason: str,
    expires_at: datetime | None = None,
    key: str | None = None,
) -> Grant:
    """Give credit as staff. A form passes a `key` of its own, so that sending it twice grants once."""
    reason = _reason(reason)
    if organisation.closed_at:
        raise conflict(f"{organisation.slug} is closed, so nobody could spend the credit.", code="invalid_request")
    granted, is_new = grants.add(
        organisation.wallet_id,
        amount_nanos,
        Grant.Source.ADMIN,
        key=f"admin:{key or uuid.uuid4().hex}",
        description=reason,
        expires_at=expires_at,
    )
    if is_new:
        audit_log.record(actor, "credit.granted", organisation, grant=granted.pk, nanos=amount_nanos, reason=reason)
    return granted


@transaction.atomic
def revoke(grant: Grant, actor: Actor, *, reason: str) -> None:
    """Take back what is left of a grant, and any invoiced debt that it paid. What was spent stays spent."""
    reason = _reason(reason)
    if not grants.revoke(grant):
        raise BillingError("grant_ended", "This grant has already expired or been revoked.")
    grant.refresh_from_db()
    organisation = Organisation.objects.filter(wallet=grant.wallet_id).first()
    audit_log.record(actor, "credit.revoked", organisation, grant=grant.pk, reason=reason)


def revoke_promos(grant_ids: Collection[int], actor: Actor, *, reason: str) -> RevokedCredit:
    """Revoke many promo grants, each in its own transaction so that no request waits long. It is safe to repeat."""
    reason, taken = _reason(reason), []
    if not 0 < len(grant_ids) <= MOST_REVOKED_AT_ONCE:
        raise DraftlineError(f"Choose from 1 to {MOST_REVOKED_AT_ONCE} grants.", param="grants")
    chosen = Grant.objects.filter(pk__in=grant_ids, source=Grant.Source.PROMO).order_by("pk")
    if len(chosen) != len(set(grant_ids)):
        raise DraftlineError("Not all of those are promo grants, so none was revoked.", param="grants")
    for grant in chosen:
        with suppress(BillingError):  # it has already ended
            left_nanos = grant.remaining_nanos
            revoke(grant, actor, reason=reason)
            taken.append(left_nanos)
    return RevokedCredit(len(taken), sum(taken))


@transaction.atomic
def refund(receipt: Receipt, actor: Actor, *, reason: str) -> list[Grant]:
    """Give back what a request was charged, once."""
    reason = _reason(reason)
    organisation, request_id = receipt.organisation, receipt.request_id
    description = f"Refund of {request_id}: {reason}"[:MAX_REASON_LENGTH]
    given = charges.refund(organisation.wallet_id, request_id, description=description)
    audit_log.record(
        actor,
        "request.refunded",
        organisation,
        request=request_id,
        grants=[each.pk for each in given],
        nanos=sum(each.amount_nanos for each in given),
        reason=reason,
    )
    return given


def find_grant(grant_id: int) -> Grant:
    found = Grant.objects.filter(pk=grant_id).first()
    if found is None:
        raise not_found("There is no grant with that id.")
    return found


def find_receipt(organisation: Organisation, any_id: str) -> Receipt:
    receipt = receipts.find(organisation, any_id)
    if receipt is None:
        message = f"{organisation.slug} has no finished request with that id. Give the `id` of a response."
        raise not_found(message, param="request")
    return receipt


def _reason(typed: str) -> str:
    return one_line(typed, what="reason", max_length=MAX_REASON_LENGTH, param="reason")


_Reason = partial(Field, "reason", Kind.TEXT, "Reason", required=True)


_IN_THE_LEDGER = _Reason("The organisation sees it in its ledger.")


Amount = partial(Field, "amount_nanos", Kind.USD, "Amount (USD)", required=True, least=1, flag="--credit")


GRANT = Action(
    "NewGrant",
    "billing.add_grant",
    grant,
    (
        Amount(),
        _IN_THE_LEDGER,
        Field("expires_at", Kind.LAST_DAY, "Usable until", "In UTC. Empty: for ever.", clearable=True),
    ),
)


REVOKE = Action("Reason", "billing.change_grant", revoke, (_Reason("For the audit log."),))


REFUND = Action("NewRefund", "billing.add_grant", refund, (_IN_THE_LEDGER,))
