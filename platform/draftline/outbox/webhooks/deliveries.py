"""The delivery log: sending a test, sending an event again, and forgetting old ones."""

import uuid
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from draftline.core import rows
from draftline.core.errors import conflict
from draftline.core.sweeps import batches_of
from draftline.outbox.models import WebhookDelivery, WebhookEndpoint
from draftline.outbox.webhooks import events

KEPT_FOR = timedelta(days=30)

Status = WebhookDelivery.Status


@transaction.atomic
def send_test(endpoint: WebhookEndpoint) -> WebhookDelivery:
    """Queue a test event, unless one is waiting already."""
    _wake(endpoint)
    if not (delivery := endpoint.deliveries.filter(status=Status.WAITING, event_type=events.TEST).first()):
        event = events.Event(endpoint.organisation_id, events.TEST, {"id": endpoint.pk}, f"test:{uuid.uuid4()}")
        [delivery] = events.deliveries_of(event, [endpoint])
    return _put_first(delivery)


@transaction.atomic
def resend(delivery: WebhookDelivery) -> WebhookDelivery:
    """Send an event again now, with the same id and body. Its retries start afresh."""
    _wake(delivery.endpoint)
    rows.lock(delivery)
    return _put_first(delivery)


def delete_old() -> None:
    for ids in batches_of(WebhookDelivery.objects.filter(created_at__lt=timezone.now() - KEPT_FOR)):
        WebhookDelivery.objects.filter(pk__in=ids).delete()


def _wake(endpoint: WebhookEndpoint) -> None:
    rows.lock(endpoint)
    if not endpoint.enabled:
        raise conflict("Nothing is sent to this endpoint while it is off. Enable it first.")
    endpoint.rests_until = timezone.now()
    endpoint.save(update_fields=["rests_until"])


def _put_first(delivery: WebhookDelivery) -> WebhookDelivery:
    """Make a delivery due before any backlog, since somebody is watching for it."""
    delivery.status, delivery.failures, delivery.due_at = Status.WAITING, 0, delivery.endpoint.created_at
    delivery.save()
    return delivery
