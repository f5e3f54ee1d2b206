"""Live updates for open pages: a fingerprint that changes with an organisation's money, requests or audit log."""

from collections.abc import Collection

from django.core import signing
from django.utils.crypto import salted_hmac

from draftline_billing.database import execute

# A page that stays open through an upgrade goes on using this path, and a ticket signed with this salt.
PATH = "/live/pulse"
_SALT = "pulse"
TICKET_SECONDS = 60  # after this, a page must show its session again

_QUERY = """
    SELECT o.id, w.balance_nanos, w.reserved_nanos, w.spent_nanos,
        (SELECT MAX(id) FROM usage_receipt WHERE organisation_id = o.id),
        (SELECT MAX(id) FROM usage_refusal WHERE organisation_id = o.id),
        (SELECT MAX(id) FROM accounts_auditevent WHERE organisation_id = o.id)
    FROM accounts_organisation o JOIN billing_wallet w ON w.id = o.wallet_id WHERE o.id IN %s
"""


def fingerprints(organisation_ids: Collection[int]) -> dict[int, str]:
    """Each organisation's fingerprint. It is a hash, so it tells only that something happened."""
    return {
        row[0]: salted_hmac(_SALT, repr(row), algorithm="sha256").hexdigest()[:16]
        for row in execute(_QUERY, organisation_ids)
    }


def ticket(organisation_id: int) -> str:
    """A signed ticket, with which a page can ask for updates without its session being read."""
    return signing.TimestampSigner(salt=_SALT).sign(str(organisation_id))


def organisation_in(ticket: str) -> int | None:
    try:
        return int(signing.TimestampSigner(salt=_SALT).unsign(ticket, max_age=TICKET_SECONDS))
    except signing.BadSignature:
        return None
