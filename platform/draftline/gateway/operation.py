"""The `Operation` interface: how one kind of call sizes its hold, asks the worker and counts the answer."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from draftline.catalogue.snapshot import Offer
from draftline.core.errors import DraftlineError
from draftline.gateway.callers import Caller
from draftline.gateway.metering.meter import Meter
from draftline.gateway.metering.prompt_size import PromptSize, Size
from draftline.gateway.routing.affinity import Conversation
from draftline.gateway.routing.balancer import TrackedWorker
from draftline.gateway.routing.pool_queue import Priority, Ticket
from draftline.gateway.routing.preemption import MOST_GIVING_WAY
from draftline.gateway.services import Services
from draftline.gateway.sink import BatchSink, Sink
from draftline.protocol.types import BaseRequest, Json
from draftline.protocol.worker.upstream import Upstream
from draftline.usage import labels
from draftline.usage.idempotency import Attempt
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt

Result = TypeVar("Result")

_TIERS = {Priority.LIVE: Receipt.Tier.DEFAULT, Priority.FLEX: Receipt.Tier.FLEX}


@dataclass(slots=True)
class Call:
    """Who is asking for which model, and how far the pipeline has come."""

    services: Services
    sink: Sink
    caller: Caller
    offer: Offer
    field_names: Mapping[str, str]  # as its wire format has them
    weight: int = 0  # of its body and what that refers to, as `large_work.py` weighs it
    attempt: Attempt | None = None  # if it has an idempotency key
    is_flex: bool = False
    arrived: float = field(default_factory=time.perf_counter)
    is_admitted: bool = False
    upstream: Upstream | None = None  # set while a worker has the call, and after

    @property
    def priority(self) -> Priority:
        if isinstance(self.sink, BatchSink):
            return Priority.BATCH if self.sink.gave_way < MOST_GIVING_WAY else Priority.FIRM_BATCH
        return Priority.FLEX if self.is_flex else Priority.LIVE

    def new_ticket(self, choices: int, avoided: str) -> Ticket:
        gave_way = self.sink.gave_way if isinstance(self.sink, BatchSink) else 0
        return Ticket(self.caller, choices, self.priority, gave_way, avoided=avoided)

    async def go_on_with(self, more_bytes: int, work: Callable[[], Result]) -> Result:
        """Run work that grows with the body and with this much that was fetched for it, where it holds up nobody."""
        self.weight += more_bytes
        async with self.services.large_work.turn(self.caller.organisation_id, self.weight):
            return await self.services.large_work.run(self.weight, work)


class Operation(ABC):
    """One call's own work. The pipeline admits, routes, retries and settles it, and calls these methods in order."""

    conversation: Conversation | None = None  # for reaching the worker that has its prefix cached
    kept: object = None  # what it keeps of the body while it runs
    answer_weight = 0  # the work of writing its answer, as `large_work.py` weighs it
    has_streamed = False  # after which it cannot start again on another worker

    def __init__(
        self,
        call: Call,
        request: BaseRequest,
        response_id: str,
        *,
        prompts: list[Json],
        sizes: list[Size],
        choices: int = 1,
        max_tokens: int | None = 0,
    ) -> None:
        """The first hold is for prompts of these `sizes` and the start of the output, of `max_tokens` for each choice.

        `prompts` are what `/tokenize` is sent if an estimate will not do. Each choice takes one of a worker's slots.
        For a large body this runs in a thread, so it is the place for work that grows with the body.
        """
        caller, offer, tier = call.caller, call.offer, _TIERS.get(call.priority, Receipt.Tier.BATCH)
        discount_percent = 0 if tier is Receipt.Tier.DEFAULT else offer.discount_percent
        price, price_basis = offer.price_on()
        price = price.less(discount_percent) if discount_percent else price
        self.call, self.prompts, self.choices = call, prompts, choices
        self.prompt = PromptSize(
            sizes, offer.context_length, partial(_count_prompt, call, prompts) if prompts else None
        )
        self.pending = PendingReceipt(
            request_id=call.sink.request_id,
            response_id=response_id,
            organisation_id=caller.organisation_id,
            key_id=caller.key_id,
            model_id=offer.model_id,
            model=offer.name,
            user=request.user,
            tag=labels.tag_in(call.sink.headers.get(labels.TAG_HEADER, "")),
            client_request_id=labels.client_request_id(call.sink.headers),
            streamed=request.stream,
            service_tier=tier.value,
            batch_id=call.sink.batch_id if isinstance(call.sink, BatchSink) else "",
            discount_percent=discount_percent,
            price_basis=price_basis,
            input_price_nanos=price.input_nanos,
            cached_input_price_nanos=price.cached_input_nanos,
            output_price_nanos=price.output_nanos,
            speculation_mode="off" if request.speculation_off else "",
        )
        committer = call.services.line_committer if tier is Receipt.Tier.BATCH else call.services.committer
        self.meter = Meter(committer, caller.wallet_id, price, self.pending, choices, max_tokens, call.attempt)

    def price_for(self, pool: str) -> None:
        """Take the price of the pool that is about to get the call. It differs only if the caller rents some."""
        if self.call.offer.rented:
            price, basis = self.call.offer.price_on(pool)
            self.meter.price = price.less(self.pending.discount_percent)
            self.pending.reprice(self.meter.price, basis)

    async def before_routing(self) -> None:  # noqa: B027 - optional
        """A hook that runs once, when the call has a hold and no slot yet."""

    async def before_sending(self, upstream: Upstream) -> None:  # noqa: B027 - optional
        """A hook that runs when a worker has been chosen. A caller who leaves meanwhile owes nothing."""

    @abstractmethod
    async def run(self, upstream: Upstream, worker: TrackedWorker) -> None:
        """Send the call, and count its answer into `pending`. Output may pass only once `meter.cover` allows it."""

    def forget_answer(self) -> None:
        """Drop what a worker that has failed had sent."""
        self.pending.forget_answer()

    async def improve_estimates(self) -> None:  # noqa: B027 - optional
        """Fill in counts that the worker did not give. It runs before a call that will be charged is settled."""

    async def before_answering(self, receipt: Receipt) -> None:  # noqa: B027 - optional
        """A hook that runs once the call has its receipt, whatever the outcome."""

    @abstractmethod
    def answer(self, receipt: Receipt) -> bytes:
        """The response's body, or the end of its stream."""

    async def write_answer(self, receipt: Receipt) -> bytes:
        """`answer`, where a large one holds up nobody."""
        write = partial(self.answer, receipt)
        return await self.call.services.large_work.write(self.call.caller.organisation_id, self.answer_weight, write)

    def stream_error(self, error: DraftlineError) -> bytes:
        """The last event of a stream that has failed. Only an operation that streams has one."""
        return b""


FreeOperation = Callable[[], Awaitable[bytes]]  # it is rate-limited, but has no hold and no receipt


@dataclass(slots=True)
class Preparation:
    """Stands for an operation whose body refers to something that must be fetched first, such as an image."""

    finish: Callable[[], Awaitable["Started"]]
    kept: object  # what it keeps of the body meanwhile


Started = Operation | FreeOperation | Preparation


async def _count_prompt(call: Call, prompts: list[Json], index: int) -> int | None:
    """Ask a worker for a prompt's length. As a method it would tie the whole request into a cycle for the collector."""
    count = partial(call.services.workers.count_prompt, prompt=prompts[index])
    return await (count(call.upstream) if call.upstream else call.services.router.ask(call.caller, call.offer, count))
