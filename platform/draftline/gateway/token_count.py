"""Anthropic's `count_tokens`. It is free, and counts as a request against the rate limits."""

import asyncio

from draftline.accounts import suspension
from draftline.core import json_codec
from draftline.core.errors import ContextExceeded
from draftline.gateway import parameters, worker_fields
from draftline.gateway.callers import Caller
from draftline.gateway.catalogue import Offer
from draftline.gateway.client import Client, HungUp
from draftline.gateway.failures import explained
from draftline.gateway.formats import anthropic
from draftline.gateway.messages import Request
from draftline.gateway.prompt_size import TYPICAL_BYTES_A_TOKEN, prompt_bytes
from draftline.gateway.services import Services


async def serve(services: Services, client: Client) -> None:
    caller = request = offer = None
    try:
        caller = await services.catalogue.caller(client.headers)
        suspension.check(caller.suspended_for)
        request = await client.parsed(anthropic.parse_for_count)
        offer = await services.catalogue.offer_for(caller, request.model)
        await client.respond(200, json_codec.encode(await _count(services, client, caller, offer, request)))
    except HungUp:
        pass
    except (Exception, asyncio.CancelledError) as cause:
        error = explained(cause, client, anthropic if request else None)
        if caller:
            services.refusals.note(caller, offer, client, error)
        await client.respond(error.status, anthropic.error_body(error), error.headers)


async def _count(services: Services, client: Client, caller: Caller, offer: Offer, request: Request) -> dict[str, int]:
    request = parameters.in_force(request, offer, anthropic.FIELD_NAMES)
    [prompt] = worker_fields.prompts(request, offer.traits.thinking_switch)
    estimate = prompt_bytes(request) // TYPICAL_BYTES_A_TOKEN + 1
    try:
        client.more_headers = await services.limits.enter(caller, client.request_id)
        counted = await services.router.ask(caller, offer, lambda route: services.workers.count_prompt(route, prompt))
    except ContextExceeded as exceeded:  # which is what a client asks in order to learn
        counted, estimate = exceeded.prompt_tokens, max(estimate, exceeded.context_length + 1)
    finally:
        await services.limits.leave(caller, client.request_id)
    return {"input_tokens": estimate, "estimated": True} if counted is None else {"input_tokens": counted}
