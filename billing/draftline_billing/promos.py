"""Promo codes."""

import re
import secrets
import unicodedata
from datetime import datetime

from django.db import IntegrityError, transaction

from draftline_billing import grants
from draftline_billing.database import database_now
from draftline_billing.errors import BillingError
from draftline_billing.models import Grant, PromoCode, Redemption

_CODE = re.compile(r"[A-Z0-9][A-Z0-9_-]{0,63}")
_UNMISTAKABLE = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"  # no 0 or O, no 1, I or L


def normalise(typed: str) -> str:
    """Forgive what typing and pasting add: letter case, spaces, invisible characters, typographic dashes."""
    characters = ((c, unicodedata.category(c)) for c in unicodedata.normalize("NFKC", typed).upper())
    return "".join("-" if kind == "Pd" else c for c, kind in characters if not c.isspace() and kind != "Cf")


def random_code(prefix: str) -> str:
    return f"{prefix}-{''.join(secrets.choice(_UNMISTAKABLE) for _ in range(10))}"


def create(
    code: str, amount_nanos: int, *, max_redemptions: int | None = None, ends_at: datetime | None = None
) -> PromoCode:
    code = normalise(code)
    if not _CODE.fullmatch(code):
        raise BillingError("invalid_promo", "A promo code is 1 to 64 letters, digits, dashes or underscores.")
    if amount_nanos <= 0:
        raise BillingError("invalid_amount", "A promo code must give more than zero.")
    try:
        with transaction.atomic():
            return PromoCode.objects.create(
                code=code, amount_nanos=amount_nanos, max_redemptions=max_redemptions, ends_at=ends_at
            )
    except IntegrityError:
        raise BillingError("promo_exists", f"The promo code {code} already exists. Choose another.") from None


def why_closed(promo: PromoCode, now: datetime) -> BillingError | None:
    """Why nobody can redeem this code any more, if that is so."""
    if promo.ends_at is not None and promo.ends_at <= now:
        return BillingError("promo_expired", f"This code expired on {promo.ends_at:%Y-%m-%d} (UTC).")
    if promo.max_redemptions is not None and promo.redeemed >= promo.max_redemptions:
        return BillingError("promo_used_up", "This code has been used as many times as it allows.")
    return None


@transaction.atomic
def redeem(wallet_id: int, typed: str) -> Grant:
    code = normalise(typed)
    # The code's row lock makes its count exact. It is always taken before the wallet's.
    promo = (
        PromoCode.objects.select_for_update(no_key=True).filter(code=code).first() if _CODE.fullmatch(code) else None
    )
    if promo is None:
        raise BillingError("promo_not_found", "There is no such promo code. Check its spelling.")
    if promo.redemptions.filter(wallet=wallet_id).exists():
        raise BillingError("promo_already_redeemed", "Your organisation has already redeemed this code.")
    if refusal := why_closed(promo, database_now()):
        raise refusal
    grant, _ = grants.add(
        wallet_id,
        promo.amount_nanos,
        Grant.Source.PROMO,
        key=f"promo:{promo.pk}:{wallet_id}",
        description=f"Promo code {promo.code}",
    )
    Redemption.objects.create(promo=promo, wallet_id=wallet_id, grant=grant)
    promo.redeemed += 1
    promo.save(update_fields=["redeemed"])
    return grant
