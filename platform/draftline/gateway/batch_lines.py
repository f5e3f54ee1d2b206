"""The steps of the pipeline that only a batch's line has. It is charged for a whole answer or not at all."""

import asyncio
from contextlib import suppress

from draftline.core.errors import DraftlineError
from draftline.gateway.metering.meter import SLICE_TOKENS
from draftline.gateway.operation import Call, Operation
from draftline.gateway.routing.balancer import TrackedWorker
from draftline.gateway.routing.preemption import Deferred
from draftline.gateway.sink import Admission, BatchSink, HungUp
from draftline.protocol.types import Json
from draftline.protocol.worker.errors import WorkerBusy
from draftline.usage.models import Receipt
from draftline_billing.ledger.holds import Cover
from draftline_billing.prices import Tokens

CHUNK_TOKENS = 16  # nobody watches a line, and each chunk takes CPU from live requests


def note_admitted(call: Call, operation: Operation, line: BatchSink, cover: Cover) -> None:
    whole_context = call.offer.context_length / SLICE_TOKENS
    most_nanos = operation.meter.ahead_of(Tokens(operation.prompt.at_most), slices=whole_context)
    line.note_admitted(Admission(operation.meter.held_nanos, most_nanos, cover.limit_nanos, operation.choices))


def hints(worker: TrackedWorker, *, needs_short_chunks: bool) -> Json:
    """The fields that tell a worker that a generation is in no hurry."""
    chunks = {} if needs_short_chunks else {"stream_interval": CHUNK_TOKENS}
    return chunks | ({"priority": 1} if worker.has_background else {})


async def keep_answer(call: Call, operation: Operation, line: BatchSink) -> None:
    """Have a line's answer stored before it is charged. One that credit has cut short is no answer."""
    if operation.pending.stopped_by == "credit":
        message = f"Your {operation.meter.tightest} ran out in the middle of a line, which was not charged."
        raise DraftlineError(message, status=402, code="insufficient_quota")
    await call.services.lull.wait()
    receipt = await operation.meter.foresee()
    await operation.before_answering(receipt)
    await line.keep(await operation.write_answer(receipt))


async def note_failure(call: Call, operation: Operation, line: BatchSink, failure: HungUp | DraftlineError) -> None:
    """Note that an attempt is free. Unless the line or a worker was at fault, it is deferred, and runs again."""
    error = Deferred("The line was put back.", "put_back") if isinstance(failure, HungUp) else failure
    operation.pending.fail(error)
    if error.status in (402, 429, 503):
        operation.pending.outcome = Receipt.Outcome.DEFERRED
    if error.status == 402:  # it held all that there was, so with no more it would only get as far again
        line.least_nanos = max(line.least_nanos, operation.meter.held_nanos) + 1
    with suppress(asyncio.CancelledError):  # it must still be settled
        await call.services.lull.wait()


def as_counted(operation: Operation, error: DraftlineError) -> DraftlineError:
    """An overload in the middle of an answer has wasted work, so it counts as one of the line's failures."""
    if isinstance(error, WorkerBusy) and operation.pending.completion_tokens:
        return DraftlineError(error.message, status=502, code="worker_failed")
    return error
