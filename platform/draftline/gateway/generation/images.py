"""Turns a request's links into checked images, and places those where chat templates take them."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from draftline.core.errors import DraftlineError, unsupported
from draftline.gateway.operation import Call
from draftline.protocol.types import Image, ImageLink, Message, Request, Text

MAX_IMAGES = 100
MAX_BYTES = 32 << 20  # of all that is fetched for a request, and again of all the URLs that its worker is sent
_MOVED = Text("[An image, which follows these results.]")


def left_out(links: Sequence[ImageLink]) -> dict[ImageLink, Text]:
    """For a model that cannot see, the line that it reads in place of each link."""
    if refused := next((link for link in links if link.refusal), None):
        raise unsupported(refused.param, refused.refusal)
    return {link: Text(link.text) for link in links}


async def resolve(call: Call, links: Sequence[ImageLink]) -> dict[ImageLink, Image]:
    """Each link's image. They are fetched together, and the first that fails stops the rest."""
    if len(links) > MAX_IMAGES:
        message = f"A request can have {MAX_IMAGES} images, and this has {len(links):,}. Leave earlier ones out."
        raise DraftlineError(message, param=links[MAX_IMAGES].param)
    services, fetched_bytes, checked_bytes = call.services, 0, 0

    async def image_of(link: ImageLink) -> Image:
        nonlocal checked_bytes

        def make_room(size: int) -> None:
            nonlocal fetched_bytes
            _make_room(call, link, size, fetched_bytes := fetched_bytes + size)

        given: str | bytes = link.url
        if not link.url.startswith("data:"):
            given = await services.image_fetcher.fetch(call.caller.organisation_id, link, make_room)
        image = await services.image_checker.check(call.caller, link, given)
        _make_room(call, link, len(image.url), checked_bytes := checked_bytes + len(image.url))
        return image

    tasks = [asyncio.create_task(image_of(link)) for link in links]
    try:
        return dict(zip(links, await asyncio.gather(*tasks), strict=True))
    finally:
        for task in tasks:
            task.cancel()


def with_images(request: Request, images: Mapping[ImageLink, Image | Text]) -> Request:
    messages = [
        replace(each, content=tuple([images[part] if isinstance(part, ImageLink) else part for part in each.content]))
        for each in request.messages
    ]
    return replace(request, messages=list(_out_of_tool_results(messages)))


def _out_of_tool_results(messages: Sequence[Message]) -> Iterator[Message]:
    """Move the images of a run of tools' results to a user's message after it, the one place that all servers take."""
    for is_results, run in groupby(messages, lambda message: message.role == "tool"):
        moved: list[Image] = []
        for message in run:
            if is_results and (images := [part for part in message.content if isinstance(part, Image)]):
                moved += images
                content = tuple([_MOVED if isinstance(part, Image) else part for part in message.content])
                message = replace(message, content=content)
            yield message
        if moved:
            yield Message("user", (Text("[The images in those results.]"), *moved))


def _make_room(call: Call, link: ImageLink, size: int, total: int) -> None:
    if total > MAX_BYTES:
        message = f"A request's images can take {MAX_BYTES >> 20} MiB together. Send fewer or smaller ones."
        raise DraftlineError(message, status=413, code="request_too_large", param=link.param)
    call.sink.keep_more(size)
