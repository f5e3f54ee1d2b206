"""Who a key's secret belongs to, and all that the gateway must know of them. One statement answers for many secrets."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import msgspec
from django.utils import timezone
from django.utils.crypto import salted_hmac

from draftline.accounts import credentials, tiers
from draftline.accounts.rates import Rates
from draftline.catalogue import access
from draftline_billing.database import execute
from draftline_billing.ledger import purchases


@dataclass(frozen=True, slots=True)
class Caller:
    """An API key and its organisation."""

    key_id: int
    organisation_id: int
    wallet_id: int
    balance_nanos: int  # as it was when the key was looked up
    organisation_rates: Rates
    key_rates: Rates
    allowed_models: Mapping[str, int]  # as `ApiKey` has them
    scope: access.AccessScope
    is_paying: bool
    cache_salt: str  # keeps tenants from sharing, and so from timing, each other's cached prefixes
    keeps_traffic: bool = False
    suspended_for: str = ""
    stores_responses: bool = False
    stored_bytes: int = 0
    never_queues: bool = False
    is_batch: bool = False
    credit_line_nanos: int = 0
    is_stopped: bool = False  # for an overdue invoice

    @property
    def is_out_of_credit(self) -> bool:
        return self.balance_nanos + self.credit_line_nanos <= 0 or self.is_stopped

    def for_batch(self) -> "Caller":
        """The caller of a batch's line, which leaves its rate limits to live requests, and is never kept for tuning."""
        unlimited = Rates(0, 0, 0)
        return replace(self, organisation_rates=unlimited, key_rates=unlimited, keeps_traffic=False, is_batch=True)


# The ORM would take several times as long to build this as the database takes to answer it.
_CALLERS = f"""
    SELECT secret.hash,
        {credentials.usable_sql("k")} AND COALESCE(secret.expires_at > %s, TRUE),
        EXISTS (SELECT 1 FROM fleet_pin WHERE organisation_id = o.id),
        k.id, o.id, o.wallet_id, wallet.balance_nanos, wallet.credit_line_nanos, wallet.is_stopped,
        CAST(k.allowed_models AS TEXT), {{has_paid}},
        (SELECT days IS NOT NULL FROM traffic_consent WHERE organisation_id = o.id), o.suspended_for,
        store.organisation_id IS NULL OR store.days IS NOT NULL, COALESCE(store.size, 0), o.never_queues,
        {", ".join(f"COALESCE(o.{name}, tier.{name}, 0)" for name in Rates._fields)},
        {", ".join(f"k.{name}" for name in Rates._fields)}
    FROM (
        SELECT secret_hash AS hash, id AS key_id, NULL AS expires_at FROM accounts_apikey WHERE secret_hash IN %s
        UNION ALL SELECT secret_hash, key_id, expires_at FROM accounts_temporarysecret WHERE secret_hash IN %s
    ) secret
    JOIN accounts_apikey k ON k.id = secret.key_id
    JOIN accounts_organisation o ON o.id = k.organisation_id
    JOIN billing_wallet wallet ON wallet.id = o.wallet_id
    LEFT JOIN stored_responses_store store ON store.organisation_id = o.id
    LEFT JOIN accounts_tier tier ON tier.id = {{tier_id}}
"""


def load(secret_hashes: Collection[str]) -> dict[str, Caller | str]:
    """For each secret, the caller whose key it opens, or a message that says why it opens none."""
    statement = _CALLERS.format(has_paid=purchases.has_paid_sql("wallet"), tier_id=tiers.id_sql("o", "wallet"))
    now = timezone.now()
    rows = execute(statement, now, now, secret_hashes, secret_hashes)
    callers: dict[str, Caller | str] = dict.fromkeys(secret_hashes, credentials.NO_SUCH_KEY)
    for secret_hash, key in credentials.authenticate_all([row[0] for row in rows if not row[1]]).items():
        callers[secret_hash] = key if isinstance(key, str) else credentials.WAS_EXPIRED
    pins = access.pins_of({row[4] for row in rows if row[2]})
    return callers | {row[0]: _caller(pins, *row[3:]) for row in rows if row[1]}


def _caller(
    pins: access.Pins,
    key_id: int,
    organisation_id: int,
    wallet_id: int,
    balance_nanos: int,
    credit_line_nanos: int,
    is_stopped: Any,
    allowed_models: str,
    has_paid: Any,
    keeps_traffic: Any,
    suspended_for: str,
    stores_responses: Any,
    stored_bytes: int,
    never_queues: Any,
    *limits: int,
) -> Caller:
    return Caller(
        key_id=key_id,
        organisation_id=organisation_id,
        wallet_id=wallet_id,
        balance_nanos=balance_nanos,
        credit_line_nanos=credit_line_nanos,
        is_stopped=bool(is_stopped),
        organisation_rates=Rates(*limits[:3]),
        key_rates=Rates(*limits[3:]),
        allowed_models=msgspec.json.decode(allowed_models),
        scope=access.scope_among(pins, organisation_id, key_id),
        is_paying=bool(has_paid),
        cache_salt=_cache_salt(organisation_id),
        keeps_traffic=bool(keeps_traffic),
        suspended_for=suspended_for,
        stores_responses=bool(stores_responses),
        stored_bytes=stored_bytes,
        never_queues=bool(never_queues),
    )


@lru_cache(maxsize=20_000)
def _cache_salt(organisation_id: int) -> str:
    return salted_hmac("cache salt", str(organisation_id), algorithm="sha256").hexdigest()
