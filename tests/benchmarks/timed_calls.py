"""A light client. It only gathers bytes while the clock runs, as it shares the cores with what it measures."""

import json
import time
from dataclasses import dataclass, field

import aiohttp


@dataclass
class Call:
    started: float
    first_byte: float | None = None  # of the body
    ended: float | None = None
    status: int | None = None
    broken: str | None = None
    reads: list[bytes] = field(default_factory=list)


def session(url, key=None, silent_seconds=60):
    return aiohttp.ClientSession(
        url,
        connector=aiohttp.TCPConnector(limit=0),
        headers={"content-type": "application/json", **_authorised(key)},
        timeout=aiohttp.ClientTimeout(sock_connect=silent_seconds, sock_read=silent_seconds),
    )


def chat_body(model, messages, stream):
    return json.dumps({"model": model, "messages": messages, "stream": stream}).encode()


async def chat(session, body, key=None):
    """A `key` replaces the session's."""
    call = Call(time.perf_counter())
    try:
        async with session.post("/v1/chat/completions", data=body, headers=_authorised(key)) as response:
            call.status = response.status
            async for data in response.content.iter_any():
                call.first_byte = call.first_byte or time.perf_counter()
                call.reads.append(data)
    except (aiohttp.ClientError, TimeoutError) as error:
        call.broken = repr(error)
    call.ended = time.perf_counter()
    return call


def _authorised(key):
    return {"authorization": f"Bearer {key}"} if key else {}


class WrongAnswer(Exception):
    pass


def checked_id(call, texts, stream, finish_reason="stop"):
    """The response's id, provided that it is whole: these texts, one to a chunk if streamed, and a proper end."""
    body = b"".join(call.reads)
    if call.broken or call.status != 200:
        raise WrongAnswer(f"status {call.status}, {call.broken or body[:300]}")
    if stream:
        lines = [line.removeprefix(b"data: ") for line in body.splitlines() if line.startswith(b"data: ")]
        if lines[-1:] != [b"[DONE]"]:
            raise WrongAnswer(f"the stream ended with {body[-300:]}")
        events, part = [json.loads(line) for line in lines[:-1]], "delta"
    else:
        events, part, texts = [json.loads(body)], "message", ["".join(texts)]
    if errors := [event["error"] for event in events if event.get("error")]:
        raise WrongAnswer(f"an error event: {errors[0]}")
    choices = [choice for event in events for choice in event["choices"]]
    received = [text for choice in choices if (text := choice[part].get("content"))]
    finishes = [reason for choice in choices if (reason := choice.get("finish_reason"))]
    if received != texts or finishes != [finish_reason]:
        raise WrongAnswer(f"{len(received)} texts for {len(texts)}, beginning {received[:3]}, finished by {finishes}")
    return events[0]["id"]
