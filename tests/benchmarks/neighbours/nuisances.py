"""Traffic that should harm nobody but its sender. It is written to raw sockets, as it shares the gateway's cores."""

import asyncio
import gzip
import json
import re
import resource
import secrets
import socket
from collections import Counter
from contextlib import asynccontextmanager, suppress
from itertools import count, cycle
from typing import NamedTuple

import uvloop

MODEL = "theirs"
CHAT = "POST /v1/chat/completions"
SECONDS = 5  # that a flood lasts, and that a slow client stays
_TOKEN = "t" * 32  # a form's token need only match its cookie
_FORM = {"cookie": f"csrftoken={_TOKEN}", "content-type": "application/x-www-form-urlencoded"}
ALL = {}

answers = Counter()


class Site(NamedTuple):
    port: int
    broke_key: str  # of an organisation with no credit, and one request a minute
    funded_keys: list[str]  # of eight, on the lowest tier
    session: str  # of an owner with many requests


def run(name, site, scale):
    """Returns how many of its requests got each status."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    answers.clear()
    uvloop.run(ALL[name](site, scale))
    return dict(answers)


def warm_up(site):
    """What is loaded on first use is no leak."""
    pages = [head(f"GET {path}", cookie=f"draftline_session={site.session}") for path in _PAGES]
    uvloop.run(at_once(len(pages), lambda number: once(site, pages[number])))
    uvloop.run(once(site, *_sign_up()))


def nuisance(function):
    ALL[function.__name__.replace("_", "-")] = function
    return function


def head(line, length=0, key=None, **headers):
    headers = {"host": "localhost", **({"authorization": f"Bearer {key}"} if key else {}), **headers}
    lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, *([f"content-length: {length}"] if length else []), "\r\n"]).encode()


def chat(text="hello", **fields):
    return json.dumps({"model": MODEL, "messages": [{"role": "user", "content": text}], **fields}).encode()


@asynccontextmanager
async def connected(site, address="127.0.0.1", receive_bytes=0):
    """Its address is the neighbour's, unless it is given another."""
    plug, loop = socket.socket(), asyncio.get_running_loop()
    with plug:
        plug.setblocking(False)
        plug.bind((address, 0))
        if receive_bytes:
            plug.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
        await loop.sock_connect(plug, ("127.0.0.1", site.port))
        try:
            yield plug, loop
        except ConnectionError:
            answers["dropped"] += 1


async def answer(plug, loop):
    received = b""
    while b"\r\n\r\n" not in received:
        received += await _more(plug, loop)
    headers, _, body = received.partition(b"\r\n\r\n")
    if length := re.search(rb"(?i)content-length: (\d+)", headers):
        left = int(length[1]) - len(body)
        while left:
            left -= len(await _more(plug, loop))
    else:
        while not body.endswith(b"\r\n0\r\n\r\n"):
            body = body[-6:] + await _more(plug, loop)
    answers[int(headers[9:12])] += 1


async def _more(plug, loop):
    if not (data := await loop.sock_recv(plug, 1 << 16)):
        raise ConnectionResetError
    return data


async def once(site, *parts, **options):
    async with connected(site, **options) as (plug, loop):
        for part in parts:
            await loop.sock_sendall(plug, part)
        await answer(plug, loop)


async def at_once(times, call):
    await asyncio.gather(*map(call, range(times)))


async def flood(site, connections, request, a_second=None):
    """For `SECONDS`, each connection asks again once it is answered. Or all send `a_second` between them."""
    numbers, started = count(), asyncio.get_running_loop().time()

    async def client(_):
        async with connected(site) as (plug, loop):
            while (due := (next(numbers) / a_second if a_second else loop.time() - started)) < SECONDS:
                await asyncio.sleep(max(0, started + due - loop.time()))
                await loop.sock_sendall(plug, request())
                await answer(plug, loop)

    await at_once(connections, client)


async def linger(site, connections, start, then=b"", **options):
    """Send `start`, and then only `then` each second."""

    async def client(_):
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * SECONDS), connected(site, **options) as (plug, loop):
                await loop.sock_sendall(plug, start)
                while True:
                    await asyncio.sleep(1)
                    await loop.sock_sendall(plug, then)
        answers["connections"] += 1

    await at_once(connections, client)


async def bodies(site, keys, times, body, **headers):
    keys = cycle(keys)
    await at_once(times, lambda _: once(site, head(CHAT, len(body), next(keys), **headers), body))


def _wrong_key():
    return f"dl-{secrets.token_hex(24)}"


def _enum(values):
    schema = b'{"enum": [%b"a"]}' % (b'"ab",' * values)
    return chat(response_format={"type": "json_schema", "json_schema": {"schema": 0}}).replace(b"0", schema)


def _sign_up():
    form = f"csrfmiddlewaretoken={_TOKEN}&email={secrets.token_hex(8)}@example.com&password1=a+long+password"
    return head("POST /accounts/signup/", len(form), **_FORM), form.encode()


_PAGES = ["/", "/reference/", "/models/", "/requests/", "/api/v1/schema", "/accounts/login/", "/nowhere/"]


@nuisance
async def wrong_keys(site, scale):
    body = chat()
    await flood(site, 60 * scale, lambda: head(CHAT, len(body), _wrong_key()) + body, a_second=1200 * scale)


@nuisance
async def wrong_keys_on_reads(site, scale):
    await flood(site, 60 * scale, lambda: head("GET /v1/models", key=_wrong_key()))


@nuisance
async def wrong_heartbeats(site, scale):
    await flood(site, 60 * scale, lambda: head("POST /api/v1/fleet/heartbeat", 2, secrets.token_hex(16)) + b"{}")


@nuisance
async def over_the_rate_limit(site, scale):
    request = head(CHAT, len(chat()), site.funded_keys[-1]) + chat()
    await flood(site, 100 * scale, lambda: request)


@nuisance
async def bodies_without_credit(site, scale):
    await bodies(site, [site.broke_key], 8 * scale, _enum(2_900_000))


@nuisance
async def bodies_of_too_many_values(site, scale):
    await bodies(site, site.funded_keys, 8 * scale, _enum(2_900_000))


@nuisance
async def largest_schemas(site, scale):
    await bodies(site, site.funded_keys, 8 * scale, _enum(590_000))


@nuisance
async def longest_conversations(site, scale):
    messages = [{"role": ("user", "assistant")[number % 2], "content": "word " * 20} for number in range(99_999)]
    await bodies(site, site.funded_keys, 2 * scale, chat(messages=messages))


@nuisance
async def longest_texts(site, scale):
    """One emoji makes Python keep four bytes for each character."""
    await bodies(site, site.funded_keys, 8 * scale, chat("\N{GRINNING FACE}" + "a line\n" * 2_000_000))


@nuisance
async def agents_prompts(site, scale):
    body = chat(messages=[{"role": "user", "content": "a word, " * 100}] * 500)
    request = head(CHAT, len(body), site.funded_keys[0]) + body
    await flood(site, 10 * scale, lambda: request)


@nuisance
async def greedy_copies(site, scale):
    """One answer is generated and paid for, and written 128 times."""
    asked = {"temperature": 0, "n": 128, "logprobs": True, "top_logprobs": 20}
    bodies = cycle([chat(stream=True, **asked), chat(**asked)])
    await flood(site, 6 * scale, lambda: head(CHAT, len(body := next(bodies)), site.funded_keys[1]) + body)


@nuisance
async def packed_bodies(site, scale):
    body = gzip.compress(b" " * (64 << 20))
    await bodies(site, site.funded_keys, 30 * scale, body, **{"content-encoding": "gzip"})


@nuisance
async def bodies_in_tiny_chunks(site, scale):
    start = head("POST /accounts/login/", **_FORM, **{"transfer-encoding": "chunked"})
    await linger(site, 30 * scale, start + b"1\r\na\r\n" * 500_000)


@nuisance
async def slow_posts(site, scale):
    await linger(site, 300 * scale, head("POST /accounts/login/", 2_000_000, **_FORM) + bytes(1_999_000), b"a")


@nuisance
async def slow_small_posts(site, scale):
    await linger(site, 300 * scale, head("POST /accounts/login/", 30_000, **_FORM) + bytes(29_000), b"a")


@nuisance
async def posts_in_small_pieces(site, scale):
    await linger(site, 300 * scale, head("POST /accounts/login/", 32_000, **_FORM), bytes(1024))


@nuisance
async def endless_headers(site, scale):
    start = b"GET / HTTP/1.1\r\ncookie: "
    await asyncio.gather(
        linger(site, 300 * scale, start + b"a" * 30_000, b"a"), linger(site, 30 * scale, start + b"a" * 2_000_000)
    )


@nuisance
async def pipelined_requests(site, scale):
    await linger(site, 30 * scale, head("GET /healthz") * 20_000)


@nuisance
async def unread_responses(site, scale):
    await linger(site, 300 * scale, head("GET /api/v1/schema"), receive_bytes=4096)


@nuisance
async def sign_ups(site, scale):
    """Each from an address of its own, as one address may make only 20 a minute."""
    await at_once(150 * scale, lambda n: once(site, *_sign_up(), address=f"127.1.{n // 250}.{1 + n % 250}"))


@nuisance
async def exports(site, scale):
    request = head("GET /requests/export.csv", cookie=f"draftline_session={site.session}")
    await at_once(16 * scale, lambda _: once(site, request))


@nuisance
async def pages(site, scale):
    """Both from a member and from strangers."""
    cookies = (f"draftline_session={site.session}", "a=b")
    requests = cycle([head(f"GET {path}", cookie=cookie) for path in _PAGES for cookie in cookies])
    await flood(site, 30 * scale, lambda: next(requests))
