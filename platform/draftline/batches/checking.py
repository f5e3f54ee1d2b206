"""The job that checks a new batch's file. The batch then has its lines in SQL, or has failed with nothing charged."""

import logging
from collections.abc import Iterable
from functools import lru_cache, partial
from tempfile import TemporaryFile
from typing import IO

from django.db import transaction
from django.db.models import Min

from draftline.batches import ending, lines, reading, results
from draftline.batches.models import Batch
from draftline.batches.reading import Fault, Request
from draftline.catalogue import access
from draftline.catalogue.snapshot import Offer, load_fleet
from draftline.core.errors import DraftlineError, unsupported
from draftline.core.request_ids import ResponseId, new_request_id
from draftline.files import storing
from draftline.files.models import File
from draftline.gateway.generation import parameters
from draftline.gateway.lookups import offer_in
from draftline.protocol import types
from draftline.protocol.formats.responses import reading as responses
from draftline.protocol.formats.routes import METERED, wrong_route
from draftline.stored_responses import history
from draftline_billing.database import database_now

SHOWN_FAULTS = 100  # the error file has them all
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 500, 4 << 20

Status = Batch.Status
logger = logging.getLogger(__name__)


class _Stopped(Exception):
    """The batch was cancelled, or reached its deadline, while its file was read."""


def check_all() -> None:
    """Check every new batch. Organisations take turns, so one with many files holds up no other."""
    tried: list[int] = []
    waiting = Batch.objects.filter(status=Status.VALIDATING)
    while firsts := sorted(
        waiting.exclude(pk__in=tried).values("organisation").annotate(first=Min("pk")).values_list("first", flat=True)
    ):
        tried += firsts
        for batch in waiting.filter(pk__in=firsts).select_related("key").order_by("size"):
            try:
                _check(batch)
            except _Stopped:
                continue
            except Exception:
                logger.exception("The file of %s could not be checked. It will be tried again.", batch)


def _check(batch: Batch) -> None:
    storing.require_on()
    ending.erase_lines(batch)  # of a check that was cut short
    bodies = _Bodies(batch)
    with TemporaryFile() as error_file:
        try:
            # Its owner may have deleted it, which only hides it until it has been read.
            with storing.opened(File.objects.get(public_id=batch.input_file_id)) as content:
                faults = _load(batch, reading.read(content, batch.endpoint, bodies.check), error_file)
        except (FileNotFoundError, File.DoesNotExist):
            faults = _load(batch, [Fault("not_found", "The file was deleted before it could be read.")], error_file)
        batch.model = bodies.first.name if bodies.first else ""
        if faults:
            shown = [fault.as_error() for fault in faults]
            ending.end(batch, Status.FAILED, None, error_file, errors=shown, model=batch.model)
        else:
            Batch.objects.filter(pk=batch.pk, status=Status.VALIDATING).update(
                status=Status.IN_PROGRESS,
                in_progress_at=database_now(),
                **{name: getattr(batch, name) for name in ("model", "total", "longest_line")},
            )


def _load(batch: Batch, entries: Iterable[Request | Fault], error_file: IO[bytes]) -> list[Fault]:
    """Store the requests up to the first fault, and write every fault to the file. Returns the first faults."""
    faults: list[Fault] = []
    rows, size = list[Request](), 0
    for entry in entries:
        if isinstance(entry, Fault):
            error_file.write(results.of_fault(entry))
            if len(faults) < SHOWN_FAULTS:
                faults.append(entry)
        elif not faults:
            rows.append(entry)
            batch.total, batch.longest_line = batch.total + 1, max(batch.longest_line, len(entry.body))
            if (size := size + len(entry.body)) >= _BYTES_AT_ONCE or len(rows) >= _ROWS_AT_ONCE:
                _store(batch, rows)
                rows, size = [], 0
    if not faults:
        _store(batch, rows)
    return faults


@transaction.atomic
def _store(batch: Batch, rows: list[Request]) -> None:
    # Under the lock, or lines could be added to a cancelled batch whose lines have been erased.
    if not Batch.objects.select_for_update().filter(pk=batch.pk, status=Status.VALIDATING).exists():
        raise _Stopped
    lines.insert(batch, rows)


class _Bodies:
    """Checks a batch's bodies as its route would, as far as that can be done without a worker."""

    def __init__(self, batch: Batch) -> None:
        self.first: Offer | None = None
        self._wire, self._request_id = METERED[batch.endpoint], new_request_id()
        allowed = list(batch.key.allowed_models.values())
        self._offer = lru_cache(16)(partial(offer_in, load_fleet(), access.scope_of(batch.key), allowed))

    def check(self, body: bytes) -> None:
        request, _ = self._wire.parse(body, self._request_id)
        offer = self._offer(request.model, request.speculation_off)
        if offer.pools and offer.traits.kind != self._wire.kind:
            raise wrong_route(offer.name, offer.traits.kind)
        self.first = self.first or offer
        if offer.model_id != self.first.model_id:
            message = f"A batch has one model, and an earlier line names {self.first.name}. Make a batch for each."
            raise DraftlineError(message, code="mismatched_model", param="model")
        if isinstance(request, responses.ResponsesRequest):
            if request.given.previous_response_id or any(map(history.is_reference, request.items)):
                request = types.BaseRequest(model=request.model, stream=bool(request.given.stream))
            else:
                request, _ = responses.build(request.given, (), request.items, ResponseId(self._request_id))
        if request.stream:
            raise unsupported("stream", "A batch's answers come whole. Leave `stream` out.")
        if isinstance(request, types.Request):
            parameters.in_force(request, offer, self._wire.field_names)
