"""Play money: credit that was bought with Stripe's test cards. Where it is void, the journal revokes it unspent."""

from django.conf import settings


def is_live() -> bool:
    return settings.STRIPE_SECRET_KEY.startswith(("sk_live_", "rk_live_"))


def voids_test_credit() -> bool:
    """Under a live key, and in production with no key. A test key in production is a staging site's."""
    return is_live() or (bool(settings.PRODUCTION) and not settings.STRIPE_SECRET_KEY)
