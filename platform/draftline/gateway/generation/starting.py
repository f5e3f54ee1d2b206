"""Starts a generation, or the free count of its prompt: at once, or when its images have been checked."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from draftline.core import json_codec
from draftline.core.errors import ContextExceeded
from draftline.gateway.generation import parameters
from draftline.gateway.generation.images import left_out, resolve, with_images
from draftline.gateway.generation.operation import GenerationOperation
from draftline.gateway.metering.prompt_size import TYPICAL_BYTES_A_TOKEN, chat_bytes, likely_image_tokens
from draftline.gateway.operation import Call, FreeOperation, Preparation, Started
from draftline.protocol.formats.writing import Writer
from draftline.protocol.types import Image, ImageLink, Json, Request
from draftline.protocol.worker import bodies

Images = Mapping[ImageLink, Image]
Make = Callable[[Request, Images], Started]


def start_generation(call: Call, request: Request, writer: Writer) -> Started:
    return after_images(call, request, lambda request, _: GenerationOperation(call, request, writer))


def start_count(call: Call, request: Request, writer: None) -> Started:
    """Anthropic's `count_tokens`. It is free, and counts as a request against the rate limits."""
    return after_images(call, request, lambda request, _: _counting(call, request))


def after_images(call: Call, request: Request, make: Make) -> Started:
    if not (links := request.parts(ImageLink)):
        return make(request, {})
    if not call.offer.traits.image_tokens:
        return make(with_images(request, left_out(links)), {})
    return Preparation(partial(_with_images, call, request, links, make), kept=request)


async def _with_images(call: Call, request: Request, links: Sequence[ImageLink], make: Make) -> Started:
    images = await resolve(call, links)
    size = sum(len(image.url) for image in images.values())
    return await call.go_on_with(size, lambda: make(with_images(request, images), images))


def _counting(call: Call, request: Request) -> FreeOperation:
    request, traits = parameters.in_force(request, call.offer, call.field_names), call.offer.traits
    [prompt] = bodies.prompts(request, traits.thinking_switch)
    estimate = chat_bytes(request) // TYPICAL_BYTES_A_TOKEN + 1 + likely_image_tokens(request, traits.image_tokens)
    return partial(_count, call, prompt, estimate)


async def _count(call: Call, prompt: Json, estimate: int) -> bytes:
    try:
        count = partial(call.services.workers.count_prompt, prompt=prompt)
        counted = await call.services.router.ask(call.caller, call.offer, count)
    except ContextExceeded as exceeded:  # which is what a client asks in order to learn
        counted, estimate = exceeded.prompt_tokens, max(estimate, exceeded.context_length + 1)
    answer = {"input_tokens": estimate, "estimated": True} if counted is None else {"input_tokens": counted}
    return json_codec.encode(answer)
