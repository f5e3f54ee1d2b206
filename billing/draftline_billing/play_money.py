"""Play money: credit that was bought with Stripe's test cards. On a live site the journal revokes it unspent."""

from django.conf import settings


def is_void() -> bool:
    """Whether this site is live, which its Stripe key says."""
    return settings.STRIPE_SECRET_KEY.startswith(("sk_live_", "rk_live_"))
