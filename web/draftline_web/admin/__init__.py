"""Django's admin: a read-only browser of records, for staff. Importing a file registers its models."""

from draftline_web.admin import (
    acceptances,
    audit_log,
    drafters,
    fleet,
    keys,
    money,
    organisations,
    payments,
    promos,
    receipts,
    site,
    users,
)

__all__ = [
    "acceptances",
    "audit_log",
    "drafters",
    "fleet",
    "keys",
    "money",
    "organisations",
    "payments",
    "promos",
    "receipts",
    "site",
    "users",
]
