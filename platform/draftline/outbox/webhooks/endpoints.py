"""Adding, changing, rotating and deleting an organisation's endpoints."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from draftline.accounts import audit_log, roles
from draftline.accounts.models import Membership
from draftline.accounts.roles import Ability
from draftline.core import encryption, rows
from draftline.core.errors import DraftlineError, conflict
from draftline.outbox.models import WebhookEndpoint
from draftline.outbox.webhooks import events, signing
from draftline.outbox.webhooks.addresses import Address

MAX_ENDPOINTS = 10
MAX_OVERLAP = timedelta(days=7)


@transaction.atomic
def create(by: Membership, url: Address, event_types: Collection[str] = ()) -> tuple[WebhookEndpoint, str]:
    """Add an endpoint, and return its record and its secret."""
    endpoints, secret = roles.locked(by, Ability.USE).organisation.webhooks, signing.new_secret()
    if endpoints.count() >= MAX_ENDPOINTS:
        raise conflict(f"An organisation can have at most {MAX_ENDPOINTS} endpoints. Delete one first.")
    endpoint = endpoints.create(url=url, event_types=_known(event_types), sealed_secret=encryption.seal(secret))
    _record(by, "created", endpoint, event_types=endpoint.event_types)
    return endpoint, secret


@transaction.atomic
def change(
    endpoint: WebhookEndpoint,
    by: Membership,
    *,
    url: Address | None = None,
    event_types: Collection[str] | None = None,
    enabled: bool | None = None,
) -> None:
    """Change what is given. While an endpoint is not enabled, its events wait."""
    rows.lock(endpoint)
    given = {"url": url, "event_types": None if event_types is None else _known(event_types), "enabled": enabled}
    if not (changes := rows.apply(endpoint, {name: value for name, value in given.items() if value is not None})):
        return
    if "url" in changes or "enabled" in changes:  # its past failures no longer count
        endpoint.failures, endpoint.failing_since, endpoint.rests_until = 0, None, timezone.now()
    if endpoint.enabled:
        endpoint.disabled_for = ""
    endpoint.save()
    _record(by, "changed", endpoint, **changes | ({"url": "changed"} if "url" in changes else {}))


@transaction.atomic
def rotate(endpoint: WebhookEndpoint, by: Membership, overlap: timedelta) -> str:
    """Give an endpoint a new secret, and return it. For `overlap`, events are signed with the one before too."""
    rows.lock(endpoint)
    secret = signing.new_secret()
    endpoint.sealed_old_secret = endpoint.sealed_secret if overlap else ""
    endpoint.old_secret_ends_at = timezone.now() + overlap if overlap else None
    endpoint.sealed_secret = encryption.seal(secret)
    endpoint.save()
    _record(by, "rotated", endpoint, overlap_hours=overlap // timedelta(hours=1))
    return secret


@transaction.atomic
def delete(endpoint: WebhookEndpoint, by: Membership) -> None:
    rows.lock(endpoint, no_key=False)  # before its deliveries, as the sender locks them
    _record(by, "deleted", endpoint)
    endpoint.delete()


def delete_all(by: Membership) -> None:
    for endpoint in by.organisation.webhooks.order_by("pk").select_for_update():
        delete(endpoint, by)


def _known(event_types: Collection[str]) -> list[str]:
    if unknown := sorted(set(event_types) - events.TYPES.keys()):
        message = f"There is no event type {unknown[0][:100]!r}. The types are {', '.join(events.TYPES)}."
        raise DraftlineError(message, param="event_types")
    return [kind for kind in events.TYPES if kind in event_types]


def _record(by: Membership, action: str, endpoint: WebhookEndpoint, **details: Any) -> None:
    audit_log.record(by.user, f"webhook.{action}", by.organisation, webhook=endpoint.pk, host=endpoint.host, **details)
