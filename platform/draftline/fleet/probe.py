"""HTTP calls to a worker from a command, a job or a route. The gateway has its own client."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import msgspec
from django.conf import settings

from draftline.protocol.worker.upstream import KEY_REFUSALS, is_from_llama_cpp, worker_headers

# Every command loads this module, and few ask a worker anything. Importing aiohttp would be a fifth of their time.
if TYPE_CHECKING:
    from aiohttp import ClientSession

P = ParamSpec("P")
T = TypeVar("T")

TIMEOUT_SECONDS = 3
MAX_ANSWER_BYTES = 4 << 20  # vLLM's /metrics, for many engines, is the longest


class ProbeFailed(Exception):
    """A call to a worker failed. The message is one line that fits `Worker.problem`, whatever the worker sent."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(as_problem(cause))
        self.status = status
        self.refuses_key = status in KEY_REFUSALS


class ModelListing(dict[str, dict[str, Any]]):
    """A worker's entries at /v1/models, by model name."""

    failure: ProbeFailed | None = None  # why it is empty


def as_problem(cause: str) -> str:
    """Text made fit for `Worker.problem`: printable, and cut to its length."""
    return "".join(each if each.isprintable() else " " for each in cause[:300])


def new_session(key: str) -> "ClientSession":
    """An HTTP session that sends one worker's key. Use it for no other worker."""
    import aiohttp

    return aiohttp.ClientSession(headers=worker_headers(key), cookie_jar=aiohttp.DummyCookieJar())


def call(
    key: str, ask: Callable[Concatenate["ClientSession", P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
) -> T:
    """Run `ask` with a new session that sends `key`, and wait for its result."""

    async def in_session() -> T:
        async with new_session(key) as session:
            return await ask(session, *args, **kwargs)

    return asyncio.run(in_session())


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
            return is_from_llama_cpp(answer.headers)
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
    """The entries of a /v1/models answer, by name.

    A parent gains `adapters`: the LoRA adapters that vLLM lists on it.
    """
    try:
        models = {str(model["id"]): model for model in (answer or {})["data"]}
    except (KeyError, TypeError):
        return {}
    for name, model in models.items():
        if isinstance(parent := model.get("parent"), str) and parent in models and name.isprintable():
            models[parent]["adapters"] = [*adapters_in(models[parent]), name]
    return models


def adapters_in(model_entry: Mapping[str, Any]) -> list[str]:
    listed = model_entry.get("adapters")
    return [name for name in listed if isinstance(name, str) and name.isprintable()] if isinstance(listed, list) else []


def get_json(url: str) -> dict[str, Any] | None:
    """The object that a worker with the fleet's key answers with, or None if it gives none."""
    try:
        return object_in(call(settings.WORKER_API_KEY, fetch, url))
    except ProbeFailed:
        return None


async def list_models(session: "ClientSession", address: str) -> ModelListing:
    listing, url = ModelListing(), f"{address}/v1/models"
    try:
        listing.update(models_in(object_in(await fetch(session, url))))
    except ProbeFailed as failure:
        listing.failure = failure
    if not listing and not listing.failure:
        listing.failure = ProbeFailed(f"{url} lists no model.")
    return listing


def served_models(address: str, key: str | None = None) -> ModelListing:
    """Fetch a worker's /v1/models, with `key` or else the fleet's."""
    return call(settings.WORKER_API_KEY if key is None else key, list_models, address)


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
