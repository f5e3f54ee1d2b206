"""Anthropic's `count_tokens`. It is free, and counts as a request against the rate limits."""

from functools import partial

from draftline.core import json_codec
from draftline.core.errors import ContextExceeded
from draftline.gateway.generation import parameters
from draftline.gateway.metering.prompt_size import TYPICAL_BYTES_A_TOKEN, chat_bytes
from draftline.gateway.operation import Call
from draftline.gateway.pipeline import FreeOperation
from draftline.protocol.types import Request
from draftline.protocol.worker import bodies


def start(call: Call, request: Request, writer: None) -> FreeOperation:
    return partial(_count, call, parameters.in_force(request, call.offer, call.field_names))


async def _count(call: Call, request: Request) -> bytes:
    [prompt] = bodies.prompts(request, call.offer.traits.thinking_switch)
    estimate = chat_bytes(request) // TYPICAL_BYTES_A_TOKEN + 1
    try:
        count = partial(call.services.workers.count_prompt, prompt=prompt)
        counted = await call.services.router.ask(call.caller, call.offer, count)
    except ContextExceeded as exceeded:  # which is what a client asks in order to learn
        counted, estimate = exceeded.prompt_tokens, max(estimate, exceeded.context_length + 1)
    answer = {"input_tokens": estimate, "estimated": True} if counted is None else {"input_tokens": counted}
    return json_codec.encode(answer)
