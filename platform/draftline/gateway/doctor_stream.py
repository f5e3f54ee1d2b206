"""A stream for `draftline doctor`. It is under /v1 and has a real one's headers, so that a proxy treats it alike."""

import asyncio
from collections.abc import AsyncIterator

from django.core import signing
from starlette.requests import Request
from starlette.responses import StreamingResponse

from draftline.core.errors import DraftlineError
from draftline.gateway.http_sink import STREAM_HEADERS

PATH = "/v1/doctor"
PAUSE_SECONDS = 1.5
_TICKET_SECONDS = 300


def headers() -> dict[str, str]:
    """The headers that open the stream. Only a process with the same secret key can make them."""
    return {"authorization": f"Bearer {signing.dumps('', salt=PATH)}"}


async def serve(request: Request) -> StreamingResponse:
    try:
        ticket = request.headers.get("authorization", "").removeprefix("Bearer ")
        signing.loads(ticket, salt=PATH, max_age=_TICKET_SECONDS)
    except signing.BadSignature:
        raise DraftlineError("This route is for `draftline doctor`.", status=401, code="invalid_api_key") from None

    async def events() -> AsyncIterator[str]:
        yield f"data: {request.url.scheme}\n\n"
        await asyncio.sleep(PAUSE_SECONDS)
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), headers=STREAM_HEADERS)
