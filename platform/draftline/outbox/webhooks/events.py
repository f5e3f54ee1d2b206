"""The types of event, and queueing one for each endpoint that wants it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.utils import timezone
from django.utils.crypto import salted_hmac

from draftline.core import json_codec
from draftline.outbox.models import WebhookDelivery, WebhookEndpoint
from draftline_billing.money import to_usd

TYPES = {
    "batch.completed": "A batch has run all its requests",
    "batch.failed": "A batch's file was refused",
    "batch.expired": "A batch reached its deadline",
    "batch.cancelled": "A batch was cancelled",
    "balance.low": "The balance fell below its threshold",
    "budget.warning": "A budget or the cap is 80% spent",
    "budget.exhausted": "A budget or the cap is used up",
    "grant.expiring": "Credit expires within a week",
    "payment.failed": "A top-up failed",
    "auto_top_up.halted": "Auto top-up no longer charges the card",
    "statement.issued": "A month's statement is ready",
    "credit_line.warning": "The credit line is 80% used",
    "invoice.issued": "An invoice can be paid",
    "invoice.due_soon": "An invoice is due within three days",
    "invoice.overdue": "An invoice is overdue",
    "invoice.stopped": "Requests are stopped for an overdue invoice",
    "invoice.paid": "An invoice is paid",
    "invoice.covered": "Other credit has paid an invoice",
    "invoice.voided": "An invoice is withdrawn",
    "model.price_rising": "A model that you use will cost more",
    "model.retiring": "A model that you use will be retired",
    "announcement.withdrawn": "A price rise or a retirement is called off",
}
TEST = "webhook.test"  # which is asked for, and so needs no choosing


class Event(NamedTuple):
    organisation_id: int
    kind: str
    data: Mapping[str, Any]  # a field such as `amount_nanos` is sent as `amount`, in dollars
    key: str  # names the occasion


def publish(organisation_id: int, kind: str, data: dict[str, Any], *, key: str) -> None:
    """Queue an event for an organisation's endpoints, once for each `key`.

    Call it in the transaction that makes the event true.
    """
    publish_all([Event(organisation_id, kind, data, key)])


def publish_all(events: Sequence[Event]) -> None:
    """Like `publish`, for a batch of events in two statements."""
    endpoints = defaultdict(list)
    for endpoint in WebhookEndpoint.objects.filter(organisation__in={it.organisation_id for it in events}):
        endpoints[endpoint.organisation_id].append(endpoint)
    deliveries = []
    for event in events:
        assert event.kind in TYPES, event.kind
        deliveries += deliveries_of(event, (it for it in endpoints[event.organisation_id] if it.wants(event.kind)))
    WebhookDelivery.objects.bulk_create(deliveries, ignore_conflicts=True)


def deliveries_of(event: Event, endpoints: Iterable[WebhookEndpoint]) -> list[WebhookDelivery]:
    """An unsaved delivery for each endpoint, all with the same body."""
    now, event_id = timezone.now(), id_of(event.key)
    data = {
        name.removesuffix("_nanos"): to_usd(value) if name.endswith("_nanos") else value
        for name, value in event.data.items()
    }
    envelope = {"id": event_id, "object": "event", "type": event.kind, "created_at": int(now.timestamp())}
    body = json_codec.encode({**envelope, "timestamp": now, "data": data}).decode()
    return [WebhookDelivery(endpoint=it, event_id=event_id, event_type=event.kind, body=body) for it in endpoints]


def id_of(key: str) -> str:
    """An occasion's event id. It is no other site's, since one receiver may serve two."""
    return "evt_" + salted_hmac("event ids", key, algorithm="sha256").hexdigest()[:32]
