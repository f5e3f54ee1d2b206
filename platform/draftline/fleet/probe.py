"""Questions to a worker from a command, a job or a route. The gateway has its own client."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from django.conf import settings

from draftline.protocol.worker.upstream import KEY_REFUSALS, is_from_llama_cpp, worker_headers

# Every command loads this module, and few ask a worker anything. Importing aiohttp would be a fifth of their time.
if TYPE_CHECKING:
    from aiohttp import ClientSession

TIMEOUT_SECONDS = 3
MAX_ANSWER_BYTES = 4 << 20  # vLLM's /metrics, for many engines, is the longest


class ProbeFailed(Exception):
    """Its message is one line that fits `Worker.problem`, whatever a worker put into it."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(as_problem(cause))
        self.status = status
        self.refuses_key = status in KEY_REFUSALS


class Listing(dict[str, dict[str, Any]]):
    """Each model that a worker serves, with what it says of it."""

    failure: ProbeFailed | None = None  # why it is empty


def as_problem(cause: str) -> str:
    return "".join(each if each.isprintable() else " " for each in cause[:300])


def new_session(key: str) -> "ClientSession":
    """For one worker, as it sends that worker's key."""
    import aiohttp

    return aiohttp.ClientSession(headers=worker_headers(key), cookie_jar=aiohttp.DummyCookieJar())


async def fetch(session: "ClientSession", url: str, body: object = None, seconds: float | None = None) -> bytes:
    """The body of a 200 answer to a GET, or to a POST of `body`."""
    import aiohttp

    seconds = seconds or TIMEOUT_SECONDS
    timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=TIMEOUT_SECONDS)
    method, content = "GET" if body is None else "POST", bytearray()
    try:
        async with session.request(method, url, json=body, allow_redirects=False, timeout=timeout) as response:
            async for piece in response.content.iter_any():
                content += piece
                if len(content) > MAX_ANSWER_BYTES:
                    raise ProbeFailed(f"{url} sent more than {MAX_ANSWER_BYTES >> 20} MiB.")
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        raise ProbeFailed(f"Cannot connect to {url}. Check the address, its --host and any firewall.") from None
    except TimeoutError:
        raise ProbeFailed(f"{url} did not finish its answer in {seconds} s.") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise ProbeFailed(f"{url} gave no usable answer ({type(error).__name__}).") from None
    if response.status != 200:
        cause = f"{url} answered {response.status}. {_explain(response.status, content, session)}"
        raise ProbeFailed(cause.strip(), response.status)
    return bytes(content)


async def is_llama_cpp(session: "ClientSession", address: str) -> bool:
    import aiohttp

    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), session.get(f"{address}/health", allow_redirects=False) as answer:
            return is_from_llama_cpp(answer)
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return False


def object_in(content: bytes | bytearray) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(content, type=dict[str, Any])
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def error_in(answer: dict[str, Any] | None) -> str:
    match answer:
        case {"error": {"message": str(message)} | str(message)}:
            return message
    return ""


def models_in(answer: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    """Each entry gains `adapters`: the entries that name it as their parent, as vLLM lists LoRA adapters."""
    try:
        models = {str(model["id"]): model for model in (answer or {})["data"]}
    except (KeyError, TypeError):
        return {}
    for name, model in models.items():
        if isinstance(parent := model.get("parent"), str) and parent in models and name.isprintable():
            models[parent]["adapters"] = [*adapters_in(models[parent]), name]
    return models


def adapters_in(described: Mapping[str, Any]) -> list[str]:
    listed = described.get("adapters")
    return [name for name in listed if isinstance(name, str) and name.isprintable()] if isinstance(listed, list) else []


def get_json(url: str) -> dict[str, Any] | None:
    """The object that a worker with the fleet's key answers with, or None if it gives none."""

    async def get() -> bytes:
        async with new_session(settings.WORKER_API_KEY) as session:
            return await fetch(session, url)

    try:
        return object_in(asyncio.run(get()))
    except ProbeFailed:
        return None


async def list_models(session: "ClientSession", address: str) -> Listing:
    listing, url = Listing(), f"{address}/v1/models"
    try:
        listing.update(models_in(object_in(await fetch(session, url))))
    except ProbeFailed as failure:
        listing.failure = failure
    if not listing and not listing.failure:
        listing.failure = ProbeFailed(f"{url} lists no model.")
    return listing


def served_models(address: str, key: str | None = None) -> Listing:
    """With no `key`, it is sent the fleet's."""

    async def ask() -> Listing:
        async with new_session(settings.WORKER_API_KEY if key is None else key) as session:
            return await list_models(session, address)

    return asyncio.run(ask())


def _explain(status: int, content: bytearray, session: "ClientSession") -> str:
    if 300 <= status < 400:
        return "A worker's redirect is never followed: give its own address."
    key = session.headers.get("authorization", "").removeprefix("Bearer ")
    if status in KEY_REFUSALS and key == settings.WORKER_API_KEY:
        return (
            "Give the worker and the control plane the same DRAFTLINE_WORKER_API_KEY, or give its pool the worker's "
            "key with `draftline admin set-worker-key`."
        )
    if status in KEY_REFUSALS:
        return "Give the worker its pool's key, or give the pool the worker's with `draftline admin set-worker-key`."
    message = error_in(object_in(content))
    return message.replace(key, "[key]") if key else message  # a server may quote the request
