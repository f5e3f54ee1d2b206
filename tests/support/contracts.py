"""Contracts and rent, as staff and workers bring them about."""

from datetime import timedelta
from unittest.mock import patch

from draftline.contracts import terms
from draftline.fleet.models import Worker
from draftline.fleet.pools import pools
from draftline.fleet.workers import uptime
from draftline_billing.money import parse_usd


def give_line(person, usd):
    terms.change(person.organisation, None, credit_line_nanos=parse_usd(usd, allow_zero=True))


def rent_out(pool, person, usd):
    pools.change(pool, None, dedicated_to=person.organisation, rent_nanos=parse_usd(usd))


def seen(worker, at, seconds, **figures):
    """A heartbeat or a probe at a moment, that long after the last."""
    Worker.objects.filter(pk=worker.pk).update(last_seen_at=at - timedelta(seconds=seconds))
    with patch.object(uptime, "database_now", lambda: at):
        uptime.record(worker.pk, figures)
