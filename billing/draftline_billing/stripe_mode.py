"""Whether Stripe's key is live or for testing, and what that means for credit bought with test cards."""

from django.conf import settings


def is_live() -> bool:
    return settings.STRIPE_SECRET_KEY.startswith(("sk_live_", "rk_live_"))


def voids_test_credit() -> bool:
    """Whether credit from test cards is void, so that the journal revokes what is left of it.

    It is void under a live key, and in production with no key. A test key in production marks a staging site.
    """
    return is_live() or (bool(settings.PRODUCTION) and not settings.STRIPE_SECRET_KEY)
