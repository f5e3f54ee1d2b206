"""The life of one request, top to bottom: parse, limit, hold, route, relay, settle.

Once a request has a hold, every way out passes the one call to `meter.settle`, and its last event comes after that.
"""

import asyncio
import time
from contextlib import aclosing, suppress
from functools import partial

from msgspec.structs import replace

from draftline.accounts import suspension
from draftline.catalogue.snapshot import Offer
from draftline.core import metrics
from draftline.core.errors import DraftlineError
from draftline.gateway import admission
from draftline.gateway.callers import Caller
from draftline.gateway.failures import explained
from draftline.gateway.generation import parameters, prefixes, stop_strings
from draftline.gateway.generation.relay import Relay
from draftline.gateway.generation.token_counter import Lengths, TokenCounter
from draftline.gateway.generation.transcript import Transcript
from draftline.gateway.http_sink import HttpSink, HungUp
from draftline.gateway.metering.meter import Meter, hold_lost
from draftline.gateway.metering.prompt_size import PromptSize
from draftline.gateway.routing.affinity import conversation_of
from draftline.gateway.routing.balancer import TrackedWorker
from draftline.gateway.routing.router import NoOtherWorker
from draftline.gateway.services import Services
from draftline.protocol import sampling
from draftline.protocol.formats.writing import CopyingWriter
from draftline.protocol.types import End, Event, Format, Request, Writer
from draftline.protocol.worker import bodies
from draftline.protocol.worker.errors import WorkerBusy, WorkerFailed
from draftline.protocol.worker.upstream import Upstream
from draftline.usage import labels, receipts
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt

# An answer waits in memory if it is not streamed, or is repeated at its stream's end. It ends at about this much.
MAX_WHOLE_BYTES = 64 << 20
_BYTES_AN_OBJECT = 200


async def serve(services: Services, wire: Format, sink: HttpSink) -> None:
    caller = offer = writer = generation = None
    try:
        caller = await services.lookups.caller(sink.headers)
        suspension.check(caller.suspended_for)
        request, writer = await sink.parsed(lambda body: wire.parse(body, sink.request_id))
        offer = await services.lookups.offer_for(caller, request.model, request.speculation_off)
        request = parameters.in_force(request, offer, wire.FIELD_NAMES)
        if request.copies > 1:
            writer = CopyingWriter(writer, request.copies)
        generation = _Generation(services, sink, caller, offer, request, writer)
        try:
            sink.more_headers = await services.limits.enter(caller, sink.request_id)
            receipt = await generation.run()
        finally:
            # Before the last event, so that a client's next request finds the slot free.
            await services.limits.leave(caller, sink.request_id, tokens=generation.tokens)
        if request.stream:
            await sink.end_stream(writer.stream_end(generation.ends, receipt))
        else:
            await sink.respond(200, writer.whole(generation.events, generation.ends, receipt))
    except HungUp:
        pass
    except (Exception, asyncio.CancelledError) as cause:
        error = explained(cause, sink, wire if writer else None)
        if caller and not (generation and generation.is_admitted):  # it has no receipt to tell of it
            services.refusals.note(caller, offer, sink, error)
        if sink.is_streaming and writer is not None:
            await sink.end_stream(writer.stream_error(error))
        else:
            await sink.respond(error.status, wire.error_body(error), error.headers)


class _Generation:
    def __init__(
        self, services: Services, sink: HttpSink, caller: Caller, offer: Offer, request: Request, writer: Writer
    ) -> None:
        self.services, self.sink, self.caller = services, sink, caller
        self.offer, self.request, self.writer = offer, request, writer
        self.arrived = time.perf_counter()
        self.upstream: Upstream | None = None  # set once a worker has the request
        self.counter: TokenCounter | None = None
        self.events: list[Event] = []  # the answer so far, unless it is streamed
        self.kept_bytes = 0
        self.is_admitted = self.has_streamed = self.was_cut = False
        self.ends: list[End] = []
        self.tokens = 0  # for the rate limits
        self.prompts = bodies.prompts(request, offer.traits.thinking_switch)
        self.transcript: Transcript | None = None  # only for an organisation that has opted in
        self.prefixes: prefixes.Prompts = []  # noted once a worker has read them
        self.prompt = PromptSize(request, offer.context_length, self._count_prompt)
        self.pending = PendingReceipt(
            request_id=sink.request_id,
            response_id=writer.response_id,
            organisation_id=caller.organisation_id,
            key_id=caller.key_id,
            model_id=offer.model_id,
            model=offer.name,
            user=request.user,
            tag=labels.tag_in(sink.headers.get(labels.TAG_HEADER, "")),
            streamed=request.stream,
            sampling=parameters.for_receipt(request),
            input_price_nanos=offer.price.input_nanos,
            cached_input_price_nanos=offer.price.cached_input_nanos,
            output_price_nanos=offer.price.output_nanos,
            speculation_mode="off" if request.speculation_off else "",
        )
        self.meter = Meter(services.books, caller.wallet_id, offer.price, self.pending, request)

    async def run(self) -> Receipt:
        await admission.admit(self.meter, self.prompt, self.sink)
        self.is_admitted = True
        failure: HungUp | DraftlineError | None = None
        try:
            await self.sink.unless_gone(self._route_and_relay())
            self.pending.outcome = Receipt.Outcome.COMPLETED
            await self._improve_estimates(was_cut=self.was_cut or bool(self.pending.stopped_by))
        except HungUp as hang_up:
            failure = hang_up
            await self._note_hang_up()
        except (Exception, asyncio.CancelledError) as cause:
            failure = explained(cause, self.sink)
            self.pending.fail(failure)
        finally:
            receipt = await self.meter.settle()

        receipts.add_to_metrics(receipt)
        self.sink.note_for_log(receipt)
        self.tokens = receipt.prompt_tokens + receipt.completion_tokens
        if receipt.reasoning_tokens:
            self.services.reasoners.add((self.offer.model_id, self.request.thinking))
        # A refusal that comes after output is free output, so it is rationed as a failure is.
        refused_late = receipt.outcome == Receipt.Outcome.REFUSED and receipt.completion_tokens > 0
        if refused_late or (isinstance(failure, WorkerFailed) and failure.reached):
            has_died = isinstance(failure, WorkerFailed) and failure.is_gone
            self.services.limits.count_failure(self.caller, self.arrived if has_died else None)
        if failure is not None:
            raise failure
        if receipt.outcome != Receipt.Outcome.COMPLETED:
            raise hold_lost()
        if self.transcript:
            await self.transcript.keep(self.services.books, self.pending)
        return receipt

    async def _route_and_relay(self) -> None:
        """A request whose client has had none of its answer yet gets one more worker, and is charged for that one."""
        max_tokens = await self._max_tokens_for_worker()
        try:
            await self._attempt(max_tokens)
        except (WorkerFailed, WorkerBusy) as failure:
            if self.has_streamed or (failed := self.upstream) is None:
                raise
            try:
                with self.sink.kept_alive(self.request.stream):
                    await self._attempt(max_tokens, after=failed)
            except NoOtherWorker:
                raise failure from None

    async def _attempt(self, max_tokens: int | None, after: Upstream | None = None) -> None:
        request, context, workers = self.request, self.offer.context_length, self.services.workers
        passed_on = self._for_worker() if request.stop or request.thinking_budget is not None else request
        fields = bodies.generation(passed_on, self.prompts, self.caller.cache_salt)
        conversation = conversation_of(request, self.sink.headers, self.caller.cache_salt)
        self.upstream = None
        avoided, waited_seconds = after.url if after else "", (self.pending.queue_ms or 0) / 1000
        placed = self.services.router.worker_for(
            self.caller, self.offer, conversation, avoided, waited_seconds, request.choices
        )
        async with placed as (upstream, worker):
            if after:
                metrics.RETRIES.labels(after.pool).inc()
                self.events, self.kept_bytes = [], 0
                self.pending.forget_answer()
            if worker.listing.conduct.engine == "vllm" and not upstream.is_draftline:
                fields = sampling.NEUTRAL_SAMPLING | fields
            affordable = await self._affordable_tokens() if upstream.url in workers.late_counters else None
            if (max_tokens := affordable or max_tokens) is not None:
                fields["max_tokens"] = max_tokens
            self.upstream = upstream
            self.transcript = Transcript(request, self.prompts) if self.caller.keeps_traffic else None
            # Told to generate nothing, vLLM still generates and counts one token.
            asked, told = (context if each is None else max(1, each) for each in (request.max_tokens, max_tokens))
            budget = request.thinking_budget if passed_on.thinking_budget is None else None
            self.counter = TokenCounter(request, self.prompt, Lengths(context, asked, told, budget))
            matchers = stop_strings.matchers(request) if request.stop and not passed_on.stop else ()
            relay = Relay(upstream, self.meter, self.counter, request.choices, self.arrived, matchers)
            with self.sink.kept_alive(request.stream and not after):
                async with aclosing(workers.generate(upstream, request, fields)) as events:
                    self.ends = await relay.run(events, partial(self._deliver, worker))
            self.was_cut = relay.was_cut
            if affordable and self.pending.finish_reason == "length":
                self.pending.stopped_by = self.pending.stopped_by or "credit"

    def _for_worker(self) -> Request:
        """The request, less the stop strings and the thinking budget where the gateway must apply those itself."""
        request, traits = self.request, self.offer.traits
        keeps_budget = "thinking_token_budget" in traits.honoured
        can_think = bool(traits.thinking_switch or traits.reasoning_efforts or keeps_budget)
        has_reasoned = (self.offer.model_id, request.thinking) in self.services.reasoners
        may_reason = has_reasoned or (can_think and request.thinking is not False)
        return replace(
            request,
            stop=request.stop if stop_strings.are_left_to_worker(request, may_reason=may_reason) else (),
            thinking_budget=request.thinking_budget if keeps_budget else None,
        )

    async def _affordable_tokens(self) -> int | None:
        """A worker that counts only at the end cannot be stopped in time, so it is told at the start what is paid for.

        Returns that for each choice, or None if all that it could generate is.
        """
        asked = self.request.max_tokens
        if asked is None or asked > self.prompt.least_room:
            await self.prompt.count()
        room = self.prompt.likely_room
        ceiling = room if asked is None else min(asked, room)
        covered = await self.meter.hold_all(self.prompt.at_most, ceiling)
        return max(1, covered) if covered < ceiling else None

    async def _deliver(self, worker: TrackedWorker, events: list[Event]) -> bool:
        worker.heard_at = time.monotonic()
        self._note_prefixes()
        if self.transcript:
            self.transcript.hear(events)
        if self.request.hides_reasoning and not (events := _without_reasoning(events)):
            return True
        if not self.request.stream:
            self.events += events
        else:
            self.has_streamed = True
            if data := self.writer.stream(events, self.pending):
                await self.sink.stream(data)
            if not self.request.repeats_answer:
                return True
        for event in events:
            objects = 1 + sum(1 + len(logprob.top_logprobs) for logprob in event.logprobs)
            self.kept_bytes += event.size + _BYTES_AN_OBJECT * objects
        return self.kept_bytes * self.request.copies < MAX_WHOLE_BYTES

    async def _max_tokens_for_worker(self) -> int | None:
        """To us `max_tokens` is a ceiling, but vLLM refuses one that does not fit.

        Left out of a chat, the relay enforces it. Left out of a plain completion, it would be 16.
        """
        wanted, prompt, is_chat = self.request.max_tokens, self.prompt, not self.request.prompts
        if wanted is None or (is_chat and wanted >= self.offer.context_length):
            return None
        if wanted > prompt.least_room:
            await prompt.count()
        if prompt.is_exact or wanted <= prompt.least_room:
            return min(wanted, prompt.least_room)
        return None if is_chat else min(wanted, prompt.likely_room)

    async def _count_prompt(self, index: int) -> int | None:
        count = partial(self.services.workers.count_prompt, prompt=self.prompts[index])
        return await (
            count(self.upstream) if self.upstream else self.services.router.ask(self.caller, self.offer, count)
        )

    async def _note_hang_up(self) -> None:
        """A client that left while queued owes nothing. One that left before the first count owes the prompt,
        unless it was waiting on a worker that turns out to be dead or would have refused."""
        if self.upstream is None:  # it may have been waiting for a second worker
            self.counter = None
            self.pending.forget_answer()
        elif not self.pending.prompt_tokens:
            try:
                await self.services.workers.check_alive(self.upstream)
                await self.prompt.count(again=True)
            except DraftlineError as error:
                self.pending.fail(error)
                return
            self.pending.prompt_tokens, self.pending.estimated = self.prompt.likely, True
        self.pending.outcome = Receipt.Outcome.HUNG_UP
        await self._improve_estimates(was_cut=True)

    async def _improve_estimates(self, *, was_cut: bool) -> None:
        pending = self.pending
        if self.counter is None:
            return
        if self.counter.lacks_prompt_counts:
            with suppress(DraftlineError):
                await self.prompt.count()
            pending.prompt_tokens = self.counter.best_prompt_count
        self._note_prefixes()
        if was_cut and self.prefixes and not self.counter.knows_cached:  # a worker may say only at a stream's end
            cached = pending.cached_tokens + self.counter.maybe_cached(await prefixes.known_shares(self.prefixes))
            pending.cached_tokens, pending.estimated = min(cached, pending.prompt_tokens), True

    def _note_prefixes(self) -> None:
        """Only where cached input is cheaper, as elsewhere it changes no charge."""
        offer = self.offer
        if not self.prefixes and offer.price.cached_input_nanos < offer.price.input_nanos:
            self.prefixes = self.services.prefixes.add(self.request, self.caller.cache_salt, offer.model_id)


def _without_reasoning(events: list[Event]) -> list[Event]:
    """Logprobs that come with reasoning would spell it out."""
    shown = (replace(each, reasoning="", logprobs=()) if each.reasoning else each for each in events)
    return [each for each in shown if each.text or each.calls or each.logprobs]
