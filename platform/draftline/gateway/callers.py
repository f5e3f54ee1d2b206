"""Who is calling: what the gateway needs to know of a key and its organisation."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.utils.crypto import salted_hmac

from draftline.accounts import credentials, tiers
from draftline.accounts.rates import Rates
from draftline.catalogue import access
from draftline_billing import purchases


@dataclass(frozen=True, slots=True)
class Caller:
    key_id: int
    organisation_id: int
    wallet_id: int
    organisation_rates: Rates
    key_rates: Rates
    allowed_models: Mapping[str, int]  # as `ApiKey` has them
    standing: access.Standing
    is_paying: bool
    cache_salt: str  # keeps tenants from sharing, and so from timing, each other's cached prefixes
    keeps_traffic: bool = False
    suspended_for: str = ""


def load_caller(secret_hash: str) -> Caller | str:
    """The caller whose key this secret opens, or a message that says why it opens none."""
    key = credentials.opened_by(secret_hash, "organisation__consent")
    if isinstance(key, str):
        return key
    organisation = key.organisation
    return Caller(
        key_id=key.pk,
        organisation_id=organisation.pk,
        wallet_id=organisation.wallet_id,
        organisation_rates=tiers.rates_in_force(organisation),
        key_rates=key.rates,
        allowed_models=key.limited_to,
        standing=access.standing_of(key),
        is_paying=not purchases.has_only_promo_credit(organisation.wallet_id),
        cache_salt=salted_hmac("cache salt", str(organisation.pk), algorithm="sha256").hexdigest(),
        keeps_traffic=hasattr(organisation, "consent") and organisation.consent.days is not None,
        suspended_for=organisation.suspended_for,
    )
