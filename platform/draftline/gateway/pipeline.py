"""The pipeline that each call goes through: limit, parse, hold, route, run, settle, answer.

It is the same for every operation (`operation.py`) and every sink (`sink.py`). Once a call has a hold, every way out
passes the one call to `meter.settle`, and its last event comes after that.
`batch_lines.py` has a line's own steps. While tracing is off, `sink.trace` does nothing.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from draftline.accounts import suspension
from draftline.core import json_codec, metrics
from draftline.core.errors import DraftlineError, database_unavailable, unavailable
from draftline.gateway import batch_lines, large_work
from draftline.gateway.callers import Caller
from draftline.gateway.metering import admission
from draftline.gateway.metering.meter import hold_lost
from draftline.gateway.operation import Call, Operation, Preparation, Started
from draftline.gateway.routing.preemption import Deferred
from draftline.gateway.routing.router import NoOtherWorker
from draftline.gateway.services import Services
from draftline.gateway.sink import BatchSink, HungUp, Sink
from draftline.protocol.formats.routes import AnyRequest, AnyWriter, Format, wrong_route
from draftline.protocol.types import GENERATION
from draftline.protocol.worker.errors import WorkerBusy, WorkerFailed
from draftline.protocol.worker.upstream import Upstream
from draftline.usage import idempotency, receipts
from draftline.usage.models import Receipt
from draftline_billing.money import to_usd

Start = Callable[[Call, AnyRequest, AnyWriter], Started]

logger = logging.getLogger(__name__)


async def serve(
    services: Services,
    wire: Format[AnyRequest, AnyWriter],
    start: Start[AnyRequest, AnyWriter],
    sink: Sink,
    is_free: bool = False,
) -> None:
    """Answer the sink's call, or tell it why not. `start` makes the operation from what `wire` has parsed."""
    caller = attempt = offer = call = operation = None
    failure: HungUp | DraftlineError | None = None
    if services.tracer:
        services.tracer.begin(sink)
    try:
        # All that can refuse a call without its body comes first.
        if not services.health.takes_writes:
            raise database_unavailable()
        caller = await services.lookups.caller(sink.key_hash())
        if isinstance(sink, BatchSink):
            caller = caller.for_batch()
        else:
            services.lull.note_live_request()
        sink.log_fields.update(organisation=caller.organisation_id, key=caller.key_id)
        await services.turnstile.enter(caller.organisation_id)
        suspension.check(caller.suspended_for)
        try:
            sink.response_headers = await services.limits.enter(caller, sink.request_id)
            key = None if is_free else sink.headers.get(idempotency.HEADER)
            # A retry must learn that it was charged, even if that charge emptied the wallet.
            if caller.is_out_of_credit and not (is_free or key):
                admission.refuse_unless_free(caller, await services.lookups.fleet(), sink)
            body = await sink.json_body(caller.organisation_id)
            weight, work = large_work.weight_of(body), services.large_work
            async with work.turn(caller.organisation_id, weight):
                if key:
                    attempt = await work.run(weight, partial(_attempt_of, caller, sink, key, body))
                request, writer = await work.run(weight, partial(wire.parse, body, sink.request_id))
                del body
                offer = await services.lookups.offer_for(caller, request.model, request.speculation_off)
                if offer.pools and offer.traits.kind != wire.kind:
                    raise wrong_route(offer.name, offer.traits.kind)
                call = Call(services, sink, caller, offer, wire.field_names, weight, attempt, request.is_flex)
                operation = await work.run(weight, partial(start, call, request, writer))
                del request, writer
                if weight > large_work.LARGE and isinstance(operation, Operation | Preparation):
                    sink.keep_in_memory(await work.run(weight, partial(large_work.bytes_in_memory, operation.kept)))
            while isinstance(operation, Preparation):
                if caller.is_out_of_credit:  # nothing is fetched or decoded for an empty wallet
                    admission.refuse_unless_free(caller, await services.lookups.fleet(), sink)
                operation = await sink.unless_gone(operation.finish())
                call.arrived = time.perf_counter()  # another's slow server is no part of our queue
            answer = await (_metered(call, operation) if isinstance(operation, Operation) else operation())
        except DraftlineError as refusal:
            # A retry may fail where its first attempt did not, as on a URL that has expired since.
            if attempt and not (call and call.is_admitted) and refusal.status not in (409, 422, 503):
                raise await services.queries.run(partial(idempotency.refusal_of, attempt)) or refusal from None
            raise
        finally:
            if not (call and call.is_admitted):
                await services.limits.leave(caller, sink.request_id)
        is_stream = isinstance(operation, Operation) and operation.pending.streamed
        operation = None  # the client may be slow to read, and only its answer is then counted
        await (sink.end_stream(answer) if is_stream else sink.respond(200, answer))
    except HungUp as hang_up:
        _drop_frames(failure := hang_up)
    except (Exception, asyncio.CancelledError) as cause:
        failure = error = _explained(cause, sink)
        _drop_frames(cause)
        if offer and error.param:  # it was named after parsing, as by a worker, so in the chat format's words
            error.param = wire.field_names.get(error.param, error.param)
        if caller and not (caller.is_batch or (call and call.is_admitted)):  # no file or receipt will tell of it
            services.refusals.note(caller, offer, sink, error)
        if sink.is_streaming and isinstance(operation, Operation):
            await sink.end_stream(operation.stream_error(error))
        else:
            await sink.refuse(error, json_codec.encode(wire.error_envelope(error)))
    finally:
        if services.tracer:
            services.tracer.end(sink, caller, offer, failure)


def _attempt_of(caller: Caller, sink: Sink, key: str, body: bytes) -> idempotency.Attempt:
    return idempotency.attempt(caller.cache_salt, key, sink.request_id, sink.path, body)


async def _metered(call: Call, operation: Operation) -> bytes:
    """Hold, run and settle. Returns the answer, or what is left of it."""
    call.sink.trace.begin("hold")
    cover = await admission.admit(operation.meter, operation.prompt, call.sink, call.caller)
    call.is_admitted = True
    line = call.sink if isinstance(call.sink, BatchSink) else None
    failure: HungUp | DraftlineError | None = None
    try:
        if line:
            batch_lines.note_admitted(call, operation, line, cover)
        await call.sink.unless_gone(_run_with_one_retry(call, operation))
        operation.pending.outcome = Receipt.Outcome.COMPLETED
        await operation.improve_estimates()
        if line:
            await batch_lines.keep_answer(call, operation, line)
    except HungUp as hang_up:
        failure = hang_up
        await (batch_lines.note_failure(call, operation, line, failure) if line else _note_hang_up(call, operation))
    except (Exception, asyncio.CancelledError) as cause:
        failure = _explained(cause, call.sink)
        if line:
            await batch_lines.note_failure(call, operation, line, failure := batch_lines.as_counted(operation, failure))
        else:
            operation.pending.fail(failure)
    finally:
        call.sink.trace.begin("settle")
        tokens = operation.pending.prompt_tokens + operation.pending.completion_tokens
        leaving = call.services.limits.leave(call.caller, call.sink.request_id, tokens=tokens)
        receipt = await operation.meter.settle()
        await leaving  # before the last event, so that a client's next request finds the slot free

    _report(call, receipt, failure)
    with suppress(asyncio.CancelledError):  # the server is stopping, but this has been paid for and must be answered
        if not line:
            await operation.before_answering(receipt)
        await _after_a_commit(call)
    if failure is not None:
        raise failure
    if receipt.outcome != Receipt.Outcome.COMPLETED:
        raise hold_lost()
    try:
        return b"" if line else await operation.write_answer(receipt)
    except asyncio.CancelledError:
        message = f"The service restarted as it wrote your answer, which was charged. Report {receipt.request_id}."
        raise DraftlineError(message, status=500, code="internal_error", headers={"x-should-retry": "false"}) from None


async def _after_a_commit(call: Call) -> None:
    """A commit answers many calls at once. They go on in turns, ahead of their organisation's new ones."""
    await call.services.turnstile.enter(call.caller.organisation_id, goes_first=True)


async def _run_with_one_retry(call: Call, operation: Operation) -> None:
    """Run the call, and retry once on another worker if none of its answer was sent. Only the retry is then charged."""
    await _after_a_commit(call)
    await operation.before_routing()
    try:
        await _run_on_a_worker(call, operation)
    except (WorkerFailed, WorkerBusy) as failure:
        if operation.has_streamed or (failed := call.upstream) is None:
            raise
        call.sink.trace.fail(failure)
        try:
            with call.sink.kept_alive(operation.pending.streamed):
                await _run_on_a_worker(call, operation, after=failed)
        except NoOtherWorker:
            raise failure from None


async def _run_on_a_worker(call: Call, operation: Operation, after: Upstream | None = None) -> None:
    """Get a worker, queueing if need be, and run the operation on it."""
    call.sink.trace.begin("queue")
    pending, call.upstream = operation.pending, None
    avoided, waited_seconds = after.url if after else "", (pending.queue_ms or 0) / 1000
    ticket = call.new_ticket(operation.choices, avoided)
    placed = call.services.router.worker_for(ticket, call.offer, operation.conversation, waited_seconds)
    async with placed as (upstream, worker):
        if after:
            metrics.RETRIES.labels(after.pool).inc()
            operation.forget_answer()
        operation.price_for(upstream.pool)
        await operation.before_sending(upstream)
        call.upstream, pending.pool = upstream, upstream.pool
        call.sink.trace.begin("worker", upstream)
        sent_at = time.perf_counter()
        pending.queue_ms = round((sent_at - call.arrived) * 1000, 3)
        try:
            with call.sink.kept_alive(pending.streamed and not after), call.sink.on_worker():
                await operation.run(upstream, worker)
        finally:
            call.sink.trace.pause()
            slots = min(operation.choices, worker.listing.max_concurrency or operation.choices)
            pending.slot_ms += round((time.perf_counter() - sent_at) * 1000 * slots)


async def _note_hang_up(call: Call, operation: Operation) -> None:
    """Decide what a caller who has left owes.

    One who left while queued owes nothing. One who left before the first count owes the prompt, unless the worker
    turns out to be dead or would have refused it.
    """
    pending = operation.pending
    if call.upstream is None:  # it may have been waiting for a second worker
        operation.forget_answer()
    elif not pending.prompt_tokens:
        try:
            await call.services.workers.check_alive(call.upstream)
            await operation.prompt.count(again=True)
        except DraftlineError as error:
            pending.fail(error)
            return
        pending.prompt_tokens, pending.estimated = operation.prompt.likely, True
    pending.outcome = Receipt.Outcome.HUNG_UP
    await operation.improve_estimates()


def _report(call: Call, receipt: Receipt, failure: Exception | None) -> None:
    """Tell the metrics, the trace, the access log and the rate limits how a call ended."""
    receipts.add_to_metrics(receipt)
    call.sink.trace.settled(receipt, call.arrived)
    call.sink.log_fields.update(
        model=receipt.model,
        pool=receipt.pool,
        outcome=receipt.outcome,
        prompt_tokens=receipt.prompt_tokens,
        completion_tokens=receipt.completion_tokens,
        cost=to_usd(receipt.cost_nanos),
        first_token_ms=receipt.first_token_ms,
    )
    # A refusal that comes after output, or after texts were embedded, is free work, so it is rationed as a failure is.
    work_done = receipt.completion_tokens if call.offer.traits.kind == GENERATION else receipt.prompt_tokens
    was_refused = receipt.is_deferred and not isinstance(failure, Deferred | HungUp)
    refused_late = (receipt.outcome == Receipt.Outcome.REFUSED or was_refused) and work_done > 0
    if refused_late or (isinstance(failure, WorkerFailed) and failure.reached):
        has_died = isinstance(failure, WorkerFailed) and failure.is_gone
        call.services.limits.count_failure(call.caller, call.arrived if has_died else None)


def _explained(cause: BaseException, sink: Sink) -> DraftlineError:
    """Whatever went wrong, as an error that a client can act on."""
    if isinstance(cause, DraftlineError):
        error = cause
    elif isinstance(cause, asyncio.CancelledError):
        error = unavailable("The service is restarting.")
    else:
        # An exception's own text may quote the prompt, so only its kind and its place are logged.
        place = "".join(traceback.format_tb(cause.__traceback__))
        logger.error("The request failed with %s.", type(cause).__name__, extra={"fields": {"traceback": place}})
        message = f"The service failed. You were not charged. If it happens again, report {sink.request_id}."
        error = DraftlineError(message, status=500, code="internal_error")
    sink.log_fields["error_code"] = error.code
    sink.trace.fail(error)
    return error


def _drop_frames(error: BaseException | None) -> None:
    """Free the prompt now. An error and the frames that name it form a cycle, which would wait for the collector."""
    while error is not None:
        error.__traceback__, error = None, error.__context__
