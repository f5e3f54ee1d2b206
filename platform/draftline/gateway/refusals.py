"""Counts refusals in memory, and writes them once a second: a flood of them must not become a flood of commits."""

import re
from collections import Counter, defaultdict, deque
from functools import partial

from django.utils import timezone

from draftline.catalogue.snapshot import Offer
from draftline.core.errors import ContextExceeded, DraftlineError
from draftline.gateway.callers import Caller
from draftline.gateway.database import Queries
from draftline.gateway.sink import Sink
from draftline.protocol.formats import fields
from draftline.usage import refusals
from draftline.usage.models import Refusal

WRITE_SECONDS = 1.0

# The messages of these may quote the request, so they are not stored.
_CAUSES = {
    "invalid_request": "{field} was not valid.",
    "unsupported_parameter": "{field} asked for something that the model or the route cannot do.",
    "model_not_found": "It named a model that is not on offer to this organisation, or has been retired.",
    "unsupported_media_type": "The body's Content-Type or Content-Encoding cannot be read.",
}


class RefusalLog:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._latest: dict[int, deque[Refusal]] = defaultdict(lambda: deque(maxlen=refusals.KEPT))
        self._counts: Counter[refusals.RefusalGroup] = Counter()
        self._unwritten: partial[None] | None = None

    def note(self, caller: Caller, offer: Offer | None, sink: Sink, error: DraftlineError) -> None:
        now = timezone.now()
        model_id, model = (offer.model_id, offer.name) if offer else (0, "")
        minute = now.replace(second=0, microsecond=0)
        self._counts[refusals.RefusalGroup(minute, caller.organisation_id, caller.key_id, model_id, model)] += 1
        self._latest[caller.organisation_id].append(
            Refusal(
                organisation_id=caller.organisation_id,
                key_id=caller.key_id,
                model_id=model_id,
                model=model,
                request_id=sink.request_id,
                route=sink.path,
                status=error.status,
                error_code=error.code,
                cause=_cause(error),
                refused_at=now,
            )
        )

    async def write(self) -> None:
        """Store the refusals noted so far. Those that an outage kept from being stored go first."""
        if self._unwritten is None and self._counts:
            latest = [refusal for its_own in self._latest.values() for refusal in its_own]
            self._unwritten, self._counts = partial(refusals.store, latest, self._counts), Counter()
            self._latest.clear()
        if self._unwritten is not None:
            await self._queries.run(self._unwritten, writes=True)
            self._unwritten = None


def _cause(error: DraftlineError) -> str:
    if isinstance(error, ContextExceeded) or error.code not in _CAUSES:
        return error.message[:500]
    # Below the top level, a field's name may be the caller's own text.
    top = re.match(r"(\w+)(\[\d{1,9}\])?", error.param or "")
    return _CAUSES[error.code].format(field=f"`{top[0]}`" if top and top[1] in fields.known_names() else "The body")
