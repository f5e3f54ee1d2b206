"""Django's admin, for staff. Importing a file registers its models."""

from draftline_web.admin import audit_log, fleet, keys, money, organisations, payments, promos, receipts, site, users

__all__ = ["audit_log", "fleet", "keys", "money", "organisations", "payments", "promos", "receipts", "site", "users"]
