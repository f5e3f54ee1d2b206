"""Play money: credit that was bought with Stripe's test cards. Where it is void, the journal revokes it unspent."""

from django.conf import settings


def has_live_key() -> bool:
    return settings.STRIPE_SECRET_KEY.startswith(("sk_live_", "rk_live_"))


def is_void() -> bool:
    """Under a live key, and in production with no key. A test key in production is a staging site's."""
    return has_live_key() or (bool(settings.PRODUCTION) and not settings.STRIPE_SECRET_KEY)
