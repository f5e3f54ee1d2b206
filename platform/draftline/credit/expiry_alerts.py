"""A notice a week before a grant that still has credit expires."""

from datetime import timedelta

from django.db.models import CharField, Exists, OuterRef, Value
from django.db.models.functions import Cast, Concat

from draftline.core import links
from draftline.outbox import notices
from draftline.outbox.models import Notice
from draftline_billing.database import database_now
from draftline_billing.models import Grant
from draftline_billing.money import format_usd

WARNING_TIME = timedelta(days=7)


def sweep() -> None:
    now = database_now()
    untold = (
        Grant.objects.filter(remaining_nanos__gt=0, revoked_at=None)
        .filter(expires_at__gt=now, expires_at__lte=now + WARNING_TIME)
        .annotate(occasion=Concat(Value("grant-expiry:"), Cast("pk", CharField())))
        .filter(~Exists(Notice.objects.filter(key=OuterRef("occasion"))))
    )
    for grant in untold.select_related("wallet__organisation"):
        organisation, left = grant.wallet.organisation, format_usd(grant.remaining_nanos)
        notices.queue(
            organisation,
            key=grant.occasion,
            subject=f"{left} of your credit expires on {grant.expires_at:%Y-%m-%d}",
            body=(
                f"{organisation.name} has {left} left of a grant of {format_usd(grant.amount_nanos)}. What is not "
                f"spent by {grant.expires_at:%Y-%m-%d at %H:%M} UTC expires. Requests spend the credit that expires "
                f"soonest first.\n\nSee your credit: {links.absolute('/credits/')}\n"
            ),
        )
