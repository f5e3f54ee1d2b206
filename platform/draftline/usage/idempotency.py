"""The `Idempotency-Key` header, with which a request can be retried and never be charged twice.

A key is checked and recorded in the transaction that takes its request's hold, under the wallet's lock. So of two
gateways only one lets it in. Whether an earlier request runs or was charged is read from its hold and its receipt.
"""

import hmac
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from draftline.core.errors import DraftlineError
from draftline.core.sweeps import batches_of
from draftline.usage.models import IdempotencyKey, Receipt
from draftline_billing.database import database_now
from draftline_billing.models import Hold

HEADER = "idempotency-key"
EARLIER_ID_HEADER = "x-original-request-id"
KEPT_FOR = timedelta(hours=24)
_RUNNING, _CHARGED = "is still running", "has been charged"


class Attempt(NamedTuple):
    """A request that has a key. The fields are `IdempotencyKey`'s."""

    key_hash: str
    body_hash: str
    request_id: str


def attempt(salt: str, key: str, request_id: str, path: str, body: bytes) -> Attempt:
    """`salt` is the organisation's. The body's hash depends on the key, which is not stored, so it hides the body."""
    secret = f"{salt}:{key}".encode()
    of_body = hmac.new(secret, f"{path}\n".encode(), "sha256")
    of_body.update(body)
    return Attempt(hmac.digest(secret, b"", "sha256").hex(), of_body.hexdigest(), request_id)


class Attempts:
    """The earlier uses of some keys, as they stand inside the transaction that has locked their wallets."""

    def __init__(self, attempts: Sequence[Attempt], just_settled: Iterable[Receipt], now: datetime) -> None:
        self._now = now
        self._added: list[IdempotencyKey] = []
        self._earlier: dict[str, IdempotencyKey] = {}
        self._states: dict[str, str] = {}  # by request id
        if attempts:
            unexpired = IdempotencyKey.objects.filter(expires_at__gt=now)
            self._earlier = unexpired.in_bulk([each.key_hash for each in attempts])
        if ids := [each.request_id for each in self._earlier.values()]:
            held = Hold.objects.filter(pk__in=ids, lapsed=False, lease_ends_at__gt=now).values_list("pk", flat=True)
            paid = Receipt.objects.filter(request_id__in=ids, cost_nanos__gt=0).values_list("request_id", flat=True)
            self._states = dict.fromkeys(held, _RUNNING) | dict.fromkeys(paid, _CHARGED)
            self._states |= {each.request_id: _CHARGED if each.cost_nanos else "" for each in just_settled}

    def refusal_of(self, attempt: Attempt) -> DraftlineError | None:
        earlier = self._earlier.get(attempt.key_hash)
        if earlier is None or earlier.request_id == attempt.request_id:  # as after a commit whose answer was lost
            return None
        headers = {"x-should-retry": "false", EARLIER_ID_HEADER: earlier.request_id}
        subject = f"This Idempotency-Key belongs to {earlier.request_id}"
        if earlier.body_hash != attempt.body_hash:
            message = f"{subject}, which had another body or route. Give each new request a new key."
            return DraftlineError(message, status=422, code="idempotency_key_reused", headers=headers)
        if state := self._states.get(earlier.request_id):
            message = f"{subject}, which {state}. Its receipt is at /v1/generation?id={earlier.request_id}."
            return DraftlineError(message, status=409, code="duplicate_request", headers=headers)
        return None

    def add(self, attempt: Attempt) -> None:
        """Give the key to a request that has just been let in."""
        row = self._earlier[attempt.key_hash] = IdempotencyKey(**attempt._asdict(), expires_at=self._now + KEPT_FOR)
        self._states[attempt.request_id] = _RUNNING
        self._added.append(row)

    def save(self) -> None:
        if self._added:
            replaced = ["body_hash", "request_id", "expires_at"]
            IdempotencyKey.objects.bulk_create(
                self._added, update_conflicts=True, unique_fields=["key_hash"], update_fields=replaced
            )


def refusal_of(attempt: Attempt) -> DraftlineError | None:
    """What a request would be told of its key. It locks nothing, so it is only for one that will not run anyway."""
    return Attempts([attempt], (), database_now()).refusal_of(attempt)


def delete_expired() -> None:
    expired = IdempotencyKey.objects.filter(expires_at__lte=database_now())
    for hashes in batches_of(expired):
        expired.filter(pk__in=hashes).delete()  # one may have been used again since it was listed
