"""Credit for organisations: billing's rules, with who did it written to the audit log."""

import uuid
from datetime import datetime

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.text import one_line
from draftline_billing import grants, promos
from draftline_billing.models import Grant, PromoCode


@transaction.atomic
def redeem(organisation: Organisation, code: str, actor: Actor) -> Grant:
    grant = promos.redeem(organisation.wallet_id, code)
    audit_log.record(actor, "promo.redeemed", organisation, code=promos.normalise(code), grant=grant.pk)
    return grant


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
    reason = one_line(reason, what="reason", max_length=200, param="reason")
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
def create_promo(
    code: str, amount_nanos: int, actor: Actor, *, max_redemptions: int | None = None, ends_at: datetime | None = None
) -> PromoCode:
    promo = promos.create(code, amount_nanos, max_redemptions=max_redemptions, ends_at=ends_at)
    audit_log.record(actor, "promo.created", None, code=promo.code, nanos=amount_nanos)
    return promo
