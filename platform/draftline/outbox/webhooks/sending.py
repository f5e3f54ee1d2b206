"""The job that sends deliveries. It waits for many receivers at once, so none of them delays another.

Its lease keeps it to one process. A delivery stays due until its outcome is stored, so a crash loses none, and repeats
only those that were under way.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Collection

from django.db.models import Exists, OuterRef, Subquery
from django.utils import timezone

from draftline.core.public_http import PublicHttp
from draftline.outbox.models import WebhookDelivery, WebhookEndpoint
from draftline.outbox.webhooks import outcomes, posting
from draftline.outbox.webhooks.endpoints import MAX_ENDPOINTS

MOST_AT_ONCE = 400
POLL_SECONDS = 0.25

stopping = threading.Event()  # set when the process is asked to stop: the job then starts no more attempts


def send_due() -> None:
    """Send deliveries as they fall due, until none is due and none is under way."""
    # A lookup keeps its thread after its attempt has timed out, so there are more of those than attempts.
    http = PublicHttp(lookups_at_once=2 * MOST_AT_ONCE)
    under_way: dict[asyncio.Task[posting.Attempt], WebhookEndpoint] = {}
    with asyncio.Runner() as runner:  # the loop runs between the statements, as the ORM cannot be called inside it
        while True:
            for delivery in [] if stopping.is_set() else _next_deliveries(under_way.values()):
                under_way[runner.get_loop().create_task(posting.post(http, delivery))] = delivery.endpoint
            if not under_way:
                return
            ended, _ = runner.run(asyncio.wait(under_way, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED))
            if ended:
                outcomes.record([task.result() for task in ended])
            for task in ended:
                del under_way[task]


def _next_deliveries(busy: Collection[WebhookEndpoint]) -> list[WebhookDelivery]:
    """The first due delivery of each idle endpoint that there is room for. Those that have waited longest go first.

    Endpoints that were slow last time get at most half of the room, so the rest is always there for quick ones.
    """
    now, room = timezone.now(), MOST_AT_ONCE - len(busy)
    due = WebhookDelivery.objects.filter(endpoint=OuterRef("pk"), status=WebhookDelivery.Status.WAITING)
    due = due.filter(due_at__lte=now).order_by("due_at", "pk")
    ready = (
        WebhookEndpoint.objects.filter(Exists(due), enabled=True, rests_until__lte=now)
        .exclude(pk__in=[endpoint.pk for endpoint in busy])
        .annotate(first_id=Subquery(due.values("pk")[:1]))
        .order_by("is_slow", "rests_until")
    )
    slow_room = MOST_AT_ONCE // 2 - sum(endpoint.is_slow for endpoint in busy)
    # Counted, because an endpoint that is deleted and added anew leaves its attempt behind.
    by_organisation, chosen = Counter(endpoint.organisation_id for endpoint in busy), []
    for first_id, organisation_id, is_slow in ready.values_list("first_id", "organisation", "is_slow")[:room]:
        if by_organisation[organisation_id] < MAX_ENDPOINTS and (slow_room > 0 or not is_slow):
            chosen.append(first_id)
            by_organisation[organisation_id] += 1
            slow_room -= is_slow
    return list(WebhookDelivery.objects.filter(pk__in=chosen).select_related("endpoint"))
