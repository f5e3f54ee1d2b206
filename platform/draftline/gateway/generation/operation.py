"""The operation that generates text, for every wire format."""

import time
from contextlib import aclosing, suppress
from functools import partial

from msgspec.structs import replace

from draftline.core.errors import DraftlineError
from draftline.gateway import batch_lines, large_work
from draftline.gateway.generation import parameters, stop_strings
from draftline.gateway.generation.kept_answer import KeptAnswer
from draftline.gateway.generation.relay import Relay
from draftline.gateway.generation.token_counter import Lengths, TokenCounter
from draftline.gateway.generation.transcript import Transcript
from draftline.gateway.metering import prefixes
from draftline.gateway.metering.prompt_size import chat_size, plain_size
from draftline.gateway.operation import Call, Operation
from draftline.gateway.routing.affinity import conversation_of
from draftline.gateway.routing.balancer import TrackedWorker
from draftline.gateway.routing.pool_queue import Priority
from draftline.protocol.formats.writing import Writer
from draftline.protocol.types import NEUTRAL_SAMPLING, End, Image, Message, Request, StreamEvent, ToolCall
from draftline.protocol.worker import bodies
from draftline.protocol.worker.upstream import Upstream
from draftline.usage.models import Receipt

FEW_COPIES = 4  # of a greedy choice. More are written in a thread.


class GenerationOperation(Operation):
    def __init__(self, call: Call, request: Request, writer: Writer) -> None:
        request = parameters.in_force(request, call.offer, call.field_names)
        self._writer = writer
        context = call.offer.context_length
        super().__init__(
            call,
            request,
            writer.response_id,
            prompts=bodies.prompts(request, call.offer.traits.thinking_switch),
            sizes=[plain_size(prompt, context) for prompt in request.prompts]
            or [chat_size(request, context, call.offer.traits.image_tokens)],
            choices=request.choices,
            # Told to generate nothing, vLLM still generates and counts one token.
            max_tokens=None if request.max_tokens is None else max(1, request.max_tokens),
        )
        self.pending.sampling = parameters.for_receipt(request)
        self.conversation = conversation_of(request, call.sink.headers, call.caller.cache_salt)
        # Only where cached input is cheaper can a prompt's prefixes change a charge.
        is_cheaper = call.offer.price.cached_input_nanos < call.offer.price.input_nanos
        self._prefixes = prefixes.hashed(request, call.caller.cache_salt, call.offer.model_id) if is_cheaper else []
        self._has_noted_prefixes = False
        self._request = _without_text(request)
        self.kept = self._request, self.prompts, writer
        self._max_tokens: int | None = None  # what a worker is told
        self._affordable: int | None = None  # or this, if it counts late and the hold cannot cover that
        self._counter: TokenCounter | None = None
        self._answer = KeptAnswer(self._request, call.sink)
        self._ends: list[End] = []
        self._was_cut = False
        # Drafters are tuned on text alone.
        self._is_kept = call.caller.keeps_traffic and not (request.has_stored_turns or request.parts(Image))
        self._transcript: Transcript | None = None

    async def before_routing(self) -> None:
        """Choose `max_tokens`. To us it is a ceiling, but vLLM refuses one that does not fit the context.

        Left out of a chat, the relay enforces it. Left out of a plain completion, it would be 16.
        """
        call, request, prompt = self.call, self._request, self.prompt
        wanted, is_chat = request.max_tokens, not request.prompts
        if wanted is None or (is_chat and wanted >= call.offer.context_length):
            return
        if wanted > prompt.least_room:
            await prompt.count()
        if prompt.is_exact or wanted <= prompt.least_room:
            self._max_tokens = min(wanted, prompt.least_room)
        elif not is_chat:
            self._max_tokens = min(wanted, prompt.likely_room)

    async def before_sending(self, upstream: Upstream) -> None:
        """Hold for the whole answer if the worker counts only at the end, and so cannot be stopped in time."""
        self._affordable = None
        if self.call.services.workers.counts_as_it_goes.get(upstream.url) is False:
            asked = self._request.max_tokens
            if asked is None or asked > self.prompt.least_room:
                await self.prompt.count()
            room = self.prompt.likely_room
            ceiling = room if asked is None else min(asked, room)
            covered = await self.meter.hold_all(self.prompt.at_most, ceiling)
            self._affordable = max(1, covered) if covered < ceiling else None

    async def run(self, upstream: Upstream, worker: TrackedWorker) -> None:
        call, request, context = self.call, self._request, self.call.offer.context_length
        if request.prediction and not upstream.takes_predictions:
            request = replace(request, prediction="")
        passed_on = self._for_worker(request) if request.stop or request.thinking_budget is not None else request
        body = bodies.generation(passed_on, self.prompts, call.caller.cache_salt)
        if worker.listing.traits.engine == "vllm" and not upstream.is_draftline:
            body = NEUTRAL_SAMPLING | body  # or it would apply its checkpoint's defaults, which no caller can see
        if (max_tokens := self._affordable or self._max_tokens) is not None:
            body["max_tokens"] = max_tokens
        self._transcript = Transcript(request, self.prompts) if self._is_kept else None
        asked, told = (context if each is None else max(1, each) for each in (request.max_tokens, max_tokens))
        budget = request.thinking_budget if passed_on.thinking_budget is None else None
        self._counter = TokenCounter(request, self.prompt, Lengths(context, asked, told, budget))
        matchers = stop_strings.matchers(request) if request.stop and not passed_on.stop else ()
        if call.priority is Priority.BATCH:
            # Longer chunks would move our cuts, which fall between chunks, and our estimates, which count them.
            # Tool parsers are safest on short ones.
            may_overrun = told > min(asked, self.prompt.least_room)  # the worker's context may be longer than ours
            may_cut = may_overrun or matchers or budget is not None or request.hides_reasoning
            may_estimate = not call.services.workers.counts_as_it_goes.get(upstream.url)
            body |= batch_lines.hints(worker, needs_short_chunks=bool(may_cut or may_estimate or request.toolbox.tools))
        relay = Relay(upstream, self.meter, self._counter, self.choices, call.arrived, matchers)
        answering = call.services.workers.generate(upstream, request, body, call.sink.trace.traceparent())
        async with aclosing(answering) as events:
            self._ends = await relay.run(events, partial(self._deliver, worker))
        self._was_cut = relay.was_cut
        if self._affordable and self.pending.finish_reason == "length":
            self.pending.stopped_by = self.pending.stopped_by or "credit"

    def forget_answer(self) -> None:
        super().forget_answer()
        self._counter, self._answer, self.answer_weight = None, KeptAnswer(self._request, self.call.sink), 0

    async def improve_estimates(self) -> None:
        pending, counter = self.pending, self._counter
        if counter is None:
            return
        if counter.lacks_prompt_counts:
            with suppress(DraftlineError):
                await self.prompt.count()
            pending.prompt_tokens = counter.best_prompt_count
        self._note_prefixes()
        was_cut = self._was_cut or pending.stopped_by or pending.outcome == Receipt.Outcome.HUNG_UP
        if was_cut and self._prefixes and not counter.knows_cached:  # a worker may say only at a stream's end
            cached = pending.cached_tokens + counter.maybe_cached(await prefixes.known_shares(self._prefixes))
            pending.cached_tokens, pending.estimated = min(cached, pending.prompt_tokens), True

    async def before_answering(self, receipt: Receipt) -> None:
        if receipt.reasoning_tokens:
            self.call.services.reasoners.add((self.call.offer.model_id, self._request.thinking))
        if self._transcript and receipt.outcome == Receipt.Outcome.COMPLETED:
            await self._transcript.keep(self.call.services.queries, self.pending)

    def answer(self, receipt: Receipt) -> bytes:
        copies = self._request.copies
        ends = [end for end in self._ends for _ in range(copies)]
        if self._request.stream:
            return self._writer.stream_end(ends, receipt)
        events = self._answer.events
        return self._writer.whole(_copied(events, copies) if copies > 1 else events, ends, receipt)

    def stream_error(self, error: DraftlineError) -> bytes:
        return self._writer.stream_error(error)

    def _for_worker(self, request: Request) -> Request:
        """The request, less the stop strings and the thinking budget where the gateway must apply those itself."""
        offer, traits = self.call.offer, self.call.offer.traits
        keeps_budget = "thinking_token_budget" in traits.honoured
        can_think = bool(traits.thinking_switch or traits.reasoning_efforts or keeps_budget)
        has_reasoned = (offer.model_id, request.thinking) in self.call.services.reasoners
        may_reason = has_reasoned or (can_think and request.thinking is not False)
        return replace(
            request,
            stop=request.stop if stop_strings.are_left_to_worker(request, may_reason=may_reason) else (),
            thinking_budget=request.thinking_budget if keeps_budget else None,
        )

    async def _deliver(self, worker: TrackedWorker, events: list[StreamEvent]) -> bool:
        """Stream or keep events that the hold covers. Returns whether there is room for more."""
        request = self._request
        worker.heard_at = time.monotonic()
        self._note_prefixes()
        if self._transcript:
            self._transcript.add(events)
        if request.hides_reasoning and not (events := _without_reasoning(events)):
            return True
        if request.stream:
            self.has_streamed = True
            if request.copies > 1:
                await self._stream_copies(events)
            elif data := self._writer.stream(events, self.pending):
                await self.call.sink.stream(data)
            if not request.repeats_answer:
                return True
        has_room = self._answer.add(events)
        self.answer_weight = self._answer.size
        return has_room

    async def _stream_copies(self, events: list[StreamEvent]) -> None:
        """Copies cost their caller and the worker nothing, so nothing else bounds the work of writing them."""
        copies = self._request.copies
        weight = 0 if copies <= FEW_COPIES else large_work.LARGEST
        for event in events:
            write = partial(self._writer.stream, _copied([event], copies), self.pending)
            if data := await self.call.services.large_work.write(self.call.caller.organisation_id, weight, write):
                await self.call.sink.stream(data)

    def _note_prefixes(self) -> None:
        """Remember the prompts' prefixes, once a worker has read them."""
        if not self._has_noted_prefixes:
            self._has_noted_prefixes = True
            self.call.services.prefixes.add(self._prefixes)


def _without_text(request: Request) -> Request:
    """The request once `prompts` has its messages. A new call's id must still differ from those of earlier ones."""
    calls = tuple([ToolCall(call.id, "", "") for message in request.messages for call in message.calls])
    return replace(request, messages=[Message("assistant", (), calls=calls)] if calls else ())


def _copied(events: list[StreamEvent], copies: int) -> list[StreamEvent]:
    """The events with each choice repeated. Greedy choices are all alike, so only one is generated."""
    return [replace(each, choice=(each.choice or 0) * copies + copy) for each in events for copy in range(copies)]


def _without_reasoning(events: list[StreamEvent]) -> list[StreamEvent]:
    """The events without their reasoning, and without the logprobs that would spell it out."""
    shown = (replace(each, reasoning="", logprobs=()) if each.reasoning else each for each in events)
    return [each for each in shown if each.text or each.calls or each.logprobs]
