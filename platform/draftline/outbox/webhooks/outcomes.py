"""What follows an attempt: its line in the log, the next retry, and switching off an endpoint that keeps failing."""

import random
import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta
from http import HTTPStatus

from django.db import transaction
from django.utils import timezone

from draftline.core import links
from draftline.outbox.models import Notice, WebhookDelivery, WebhookEndpoint
from draftline.outbox.webhooks import deliveries, events
from draftline.outbox.webhooks.posting import Attempt
from draftline_billing import database

# The specification's schedule: ten attempts in a little over three days.
RETRIES = [timedelta(seconds=5), *(timedelta(minutes=each) for each in (5, 30, 120, 300, 600, 840, 1200, 1440))]
JITTER = 0.2  # each wait is longer by up to this share
LONGEST_REST_SECONDS = 300
SWITCH_OFF_AFTER = timedelta(days=3)
FORGOTTEN_AFTER = timedelta(days=2)  # longer than any wait for a retry
SLOW_MS = 2000
ATTEMPTS_LOGGED = 20

Status = WebhookDelivery.Status


@transaction.atomic
def record(attempts: Sequence[Attempt]) -> None:
    """Store the outcomes of attempts, each at a different endpoint."""
    theirs = WebhookEndpoint.objects.filter(pk__in=[it.delivery.endpoint_id for it in attempts])
    endpoints = {it.pk: it for it in theirs.order_by("pk").select_for_update(no_key=True)}
    logged, now = WebhookDelivery.objects.in_bulk([it.delivery.pk for it in attempts]), timezone.now()
    for attempt in attempts:
        # Either may have been deleted meanwhile, and an answer from an earlier URL says nothing of the present one.
        if delivery := logged.get(attempt.delivery.pk):
            _update_delivery(delivery, attempt, now)
        if (endpoint := endpoints.get(attempt.delivery.endpoint_id)) and endpoint.url == attempt.delivery.endpoint.url:
            _update_endpoint(endpoint, attempt, now)
    health = ["failures", "failing_since", "rests_until", "is_slow", "enabled", "disabled_for"]
    database.update_rows(list(endpoints.values()), health)
    database.update_rows(list(logged.values()), ["status", "failures", "due_at", "attempts"])


def _update_delivery(delivery: WebhookDelivery, attempt: Attempt, now: datetime) -> None:
    line = {"at": f"{attempt.at:%Y-%m-%dT%H:%M:%S.%fZ}", "status_code": attempt.status_code}
    line |= {"duration_ms": attempt.duration_ms, "error": attempt.error}
    delivery.attempts = [*delivery.attempts, line][-ATTEMPTS_LOGGED:]
    if attempt.error is None:
        delivery.status = Status.DELIVERED
    elif delivery.failures >= len(RETRIES) or delivery.event_type == events.TEST:
        delivery.status = Status.FAILED
    else:
        delivery.due_at = now + max(RETRIES[delivery.failures] * random.uniform(1, 1 + JITTER), attempt.retry_after)
        delivery.failures += 1


def _update_endpoint(endpoint: WebhookEndpoint, attempt: Attempt, now: datetime) -> None:
    endpoint.is_slow = attempt.duration_ms >= SLOW_MS
    if attempt.error is None:
        endpoint.failures, endpoint.failing_since, endpoint.rests_until = 0, None, now
        return
    if now - endpoint.rests_until > FORGOTTEN_AFTER:  # nothing has been tried for days, so this is a new outage
        endpoint.failures, endpoint.failing_since = 0, None
    # The whole endpoint rests, or a backlog would be thrown at a receiver that is in trouble.
    rest = timedelta(seconds=min(2 ** min(endpoint.failures, 20), LONGEST_REST_SECONDS))
    endpoint.rests_until = now + max(rest, attempt.retry_after)
    endpoint.failures += 1
    endpoint.failing_since = endpoint.failing_since or now
    if attempt.status_code == HTTPStatus.GONE:
        _switch_off(endpoint, "It answered 410 Gone.")
    elif endpoint.failures > len(RETRIES) and now - endpoint.failing_since >= SWITCH_OFF_AFTER:
        _switch_off(endpoint, f"Every attempt has failed since {endpoint.failing_since:%Y-%m-%d}. {attempt.error}")


def _switch_off(endpoint: WebhookEndpoint, cause: str) -> None:
    if not endpoint.enabled:
        return
    endpoint.enabled, endpoint.disabled_for = False, cause
    Notice.objects.create(
        organisation_id=endpoint.organisation_id,
        key=f"webhook-off:{uuid.uuid4()}",
        subject="A webhook endpoint was switched off",
        body=(
            f"The endpoint of {endpoint.organisation.name} at {endpoint.host} was switched off. {cause}\n\n"
            f"Its events wait for {deliveries.KEPT_FOR.days} days, and are sent when you enable it: "
            f"{links.absolute(f'/webhooks/{endpoint.pk}/')}\n"
        ),
        to_everyone=True,
    )
