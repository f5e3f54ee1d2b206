"""Makes what a new installation needs so that someone can get in: an admin and a promo code."""

from draftline.accounts.models import User
from draftline.promos import campaigns
from draftline.teams import users
from draftline_billing.database import database_now, exclusive_transaction
from draftline_billing.models import PromoCode
from draftline_billing.money import parse_usd
from draftline_billing.promos import promo_codes

ADMIN_EMAIL = "admin@localhost"
WELCOME_PREFIX = "WELCOME"
WELCOME_NANOS = parse_usd("5")
WELCOME_REDEMPTIONS = 100


def ensure_admin() -> User | None:
    """The first admin. None if there is none and the address for one belongs to somebody else."""
    with exclusive_transaction("first start"):
        admin = User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first()
        if admin is None and not User.objects.filter(email=ADMIN_EMAIL).exists():
            admin = users.appoint(ADMIN_EMAIL)
    return admin


def ensure_welcome_code() -> PromoCode | None:
    """The code made at the first start, while it can still be redeemed."""
    with exclusive_transaction("first start"):
        shared = PromoCode.objects.filter(campaign__single_use=False)
        promo = shared.filter(code__regex=rf"^{WELCOME_PREFIX}-[A-Z2-9]{{10}}$").order_by("pk").first()
        if promo is None:
            code = promo_codes.random_code(WELCOME_PREFIX)
            campaign = campaigns.create(code, None, amount_nanos=WELCOME_NANOS, max_redemptions=WELCOME_REDEMPTIONS)
            promo = campaign.codes.get()
    return None if promo_codes.why_closed(promo, database_now()) else promo
