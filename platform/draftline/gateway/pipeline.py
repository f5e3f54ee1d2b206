"""The life of one request, top to bottom: parse, limit, hold, route, relay, settle.

Once a request has a hold, every way out passes the one call to `meter.settle`, and its last event comes after that.
"""

import asyncio
import logging
import time
from contextlib import aclosing, suppress

from draftline.errors import DraftlineError, unavailable
from draftline.gateway import admission
from draftline.gateway.catalogue import Caller, Offer, Route
from draftline.gateway.client import Client, HungUp
from draftline.gateway.messages import Format, Request, Writer
from draftline.gateway.meter import Meter, hold_lost
from draftline.gateway.prompt_size import PromptSize, check_fits
from draftline.gateway.record import Record
from draftline.gateway.relay import Lengths, Relay
from draftline.gateway.services import Services
from draftline.gateway.workers import WorkerFailed
from draftline.usage.models import Receipt

logger = logging.getLogger(__name__)


async def serve(services: Services, wire: Format, client: Client) -> None:
    writer = None
    try:
        caller = await services.catalogue.caller(client.headers)
        request, writer = wire.parse(await client.body(), client.request_id)
        offer = await services.catalogue.offer_for(caller, request.model)
        generation = _Generation(services, client, caller, offer, request, writer)
        try:
            await services.limits.enter(caller, client.request_id)
            receipt = await generation.run()
        finally:
            # Before the last event, so that a client's next request finds the slot free.
            await services.counters.release(client.request_id)
        if request.stream:
            await client.stream(writer.stream_end(receipt), last=True)
        else:
            await client.respond(200, writer.whole("".join(generation.texts), receipt))
    except HungUp:
        pass
    except (Exception, asyncio.CancelledError) as cause:
        error = _explained(cause, client)
        with suppress(HungUp):
            if client.is_streaming and writer is not None:
                await client.stream(writer.stream_error(error), last=True)
            else:
                await client.respond(error.status, wire.error_body(error), error.headers)


class _Generation:
    def __init__(
        self, services: Services, client: Client, caller: Caller, offer: Offer, request: Request, writer: Writer
    ) -> None:
        self.services, self.client, self.caller = services, client, caller
        self.offer, self.request, self.writer = offer, request, writer
        self.arrived = time.perf_counter()
        self.route: Route | None = None  # set once a worker has the request
        self.texts: list[str] = []  # the answer so far, unless it is streamed
        self.prompt = PromptSize(request, offer.context_length, self._count_prompt)
        self.record = Record(
            request_id=client.request_id,
            response_id=writer.response_id,
            organisation_id=caller.organisation_id,
            key_id=caller.key_id,
            model=offer.name,
            streamed=request.stream,
            sampling={**request.sampling, **({"max_tokens": request.max_tokens} if request.max_tokens else {})},
            input_price_nanos=offer.price.input_nanos,
            cached_input_price_nanos=offer.price.cached_input_nanos,
            output_price_nanos=offer.price.output_nanos,
            speculation_mode="off" if request.speculation_off else "",
        )
        self.meter = Meter(services.books, caller.wallet_id, offer.price, self.record, request.max_tokens)

    async def run(self) -> Receipt:
        await admission.admit(self.meter, self.prompt, self.client)
        failure: HungUp | DraftlineError | None = None
        try:
            await self.client.unless_gone(self._route_and_relay())
            self.record.outcome = Receipt.Outcome.COMPLETED
        except HungUp as hang_up:
            failure = hang_up
            await self._note_hang_up()
        except (Exception, asyncio.CancelledError) as cause:
            failure = _explained(cause, self.client)
            self.record.fail(failure)
        finally:
            receipt = await self.meter.settle()

        broke_a_worker = isinstance(failure, WorkerFailed) and failure.reached
        await self.services.limits.count(self.caller, receipt, broke_a_worker=broke_a_worker)
        if failure is not None:
            raise failure
        if receipt.outcome != Receipt.Outcome.COMPLETED:
            raise hold_lost()
        return receipt

    async def _route_and_relay(self) -> None:
        request, context, workers = self.request, self.offer.context_length, self.services.workers
        max_tokens = await self._max_tokens_for_worker()
        async with self.services.router.worker_for(self.offer, self.client.request_id) as route:
            affordable = await self._affordable_tokens() if route.url in workers.late_counters else None
            max_tokens = affordable or max_tokens
            self.route = route
            lengths = Lengths(context, asked=request.max_tokens or context, told=max_tokens or context)
            relay = Relay(route, self.meter, self.prompt, lengths, self.arrived)
            events = workers.generate(route, request, max_tokens=max_tokens, cache_salt=self.caller.cache_salt)
            async with aclosing(events):
                await relay.run(events, self._deliver)
            if affordable and self.record.finish_reason == "length":
                self.record.stopped_by = "credit"

    async def _affordable_tokens(self) -> int | None:
        """A worker that counts only at the end cannot be stopped in time, so it is told at the start what is paid for.

        Returns None if all that it could generate is.
        """
        context = self.offer.context_length
        ceiling = min(self.request.max_tokens or context, context - self.prompt.likely)
        covered = await self.meter.hold_all(self.prompt.at_most, ceiling)
        return max(1, covered) if covered < ceiling else None

    async def _deliver(self, texts: list[str]) -> None:
        if self.request.stream:
            await self.client.stream(b"".join(map(self.writer.stream_text, texts)))
        else:
            self.texts += texts

    async def _max_tokens_for_worker(self) -> int | None:
        """To us `max_tokens` is a ceiling, but vLLM refuses one that does not fit. Left out, the relay enforces it."""
        wanted, context = self.request.max_tokens, self.offer.context_length
        if wanted is None or wanted >= context:
            return None
        if self.prompt.at_most + wanted > context:
            await self.prompt.count()
        room = context - self.prompt.at_most
        return min(wanted, room) if self.prompt.is_exact or wanted <= room else None

    async def _count_prompt(self) -> int | None:
        return await self.services.workers.count_prompt(self.services.router.by_load(self.offer)[0], self.request)

    async def _note_hang_up(self) -> None:
        """A client that left while queued owes nothing. One that left before the first count owes the prompt,
        unless it was waiting on a worker that turns out to be dead or would have refused."""
        if self.route is not None and not self.record.prompt_tokens:
            try:
                counted = await self.services.workers.count_prompt(self.route, self.request)
                check_fits(counted or 0, self.offer.context_length)
            except DraftlineError as error:
                self.record.fail(error)
                return
            self.record.prompt_tokens, self.record.estimated = counted or self.prompt.likely, True
        self.record.outcome = Receipt.Outcome.HUNG_UP


def _explained(cause: BaseException, client: Client) -> DraftlineError:
    if isinstance(cause, DraftlineError):
        return cause
    if isinstance(cause, asyncio.CancelledError):
        return unavailable("The service is restarting.")
    logger.error("Request %s failed.", client.request_id, exc_info=cause)
    message = f"The service failed. You were not charged. If it happens again, report {client.request_id}."
    return DraftlineError(message, status=500, code="internal_error")
