"""Anthropic's `count_tokens`. It is free, and counts as a request against the rate limits."""

import asyncio

from draftline.accounts import suspension
from draftline.catalogue.snapshot import Offer
from draftline.core import json_codec
from draftline.core.errors import ContextExceeded
from draftline.gateway.callers import Caller
from draftline.gateway.failures import explained
from draftline.gateway.generation import parameters
from draftline.gateway.http_sink import HttpSink, HungUp
from draftline.gateway.metering.prompt_size import TYPICAL_BYTES_A_TOKEN, prompt_bytes
from draftline.gateway.services import Services
from draftline.protocol.formats import anthropic
from draftline.protocol.types import Request
from draftline.protocol.worker import bodies


async def serve(services: Services, sink: HttpSink) -> None:
    caller = request = offer = None
    try:
        caller = await services.lookups.caller(sink.headers)
        suspension.check(caller.suspended_for)
        request = await sink.parsed(anthropic.parse_for_count)
        offer = await services.lookups.offer_for(caller, request.model)
        await sink.respond(200, json_codec.encode(await _count(services, sink, caller, offer, request)))
    except HungUp:
        pass
    except (Exception, asyncio.CancelledError) as cause:
        error = explained(cause, sink, anthropic if request else None)
        if caller:
            services.refusals.note(caller, offer, sink, error)
        await sink.respond(error.status, anthropic.error_body(error), error.headers)


async def _count(services: Services, sink: HttpSink, caller: Caller, offer: Offer, request: Request) -> dict[str, int]:
    request = parameters.in_force(request, offer, anthropic.FIELD_NAMES)
    [prompt] = bodies.prompts(request, offer.traits.thinking_switch)
    estimate = prompt_bytes(request) // TYPICAL_BYTES_A_TOKEN + 1
    try:
        sink.more_headers = await services.limits.enter(caller, sink.request_id)
        counted = await services.router.ask(
            caller, offer, lambda upstream: services.workers.count_prompt(upstream, prompt)
        )
    except ContextExceeded as exceeded:  # which is what a client asks in order to learn
        counted, estimate = exceeded.prompt_tokens, max(estimate, exceeded.context_length + 1)
    finally:
        await services.limits.leave(caller, sink.request_id)
    return {"input_tokens": estimate, "estimated": True} if counted is None else {"input_tokens": counted}
