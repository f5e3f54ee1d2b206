"""The host under test, over HTTP. Whatever goes wrong becomes one line, which never holds the key."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec

from draftline_inference.core.errors import InferenceError, first_line
from draftline_inference.verify.replies import HostReply, HostUsage, Listing, Listings

Fields = Mapping[str, Any]

_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=10)
_MAX_REPLY_BYTES = 16 << 20
_MAX_QUOTED_CHARACTERS = 200
_REMEDIES = {
    400: "Check --model and --extra.",
    401: "Check --key or DRAFTLINE_API_KEY.",
    402: "Add credit, or raise the key's budget.",
    403: "Use a key that may call this model.",
    404: "Check --model, and that --url ends with /v1.",
    422: "Check --model and --extra.",
    429: "Wait, or lower --concurrency.",
}


class HostError(InferenceError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def refuses_a_field(self) -> bool:
        return self.status in (400, 422)


class Host:
    def __init__(self, url: str, key: str, model: str, concurrency: int = 4) -> None:
        self._url, self._key, self._model, self._concurrency = _checked(url), key.strip(), model, concurrency
        if not (self._key.isascii() and self._key.isprintable()):
            raise InferenceError("The key has a character that a header cannot carry. Copy it again.")
        self.usages: list[HostUsage] = []  # one for each request that was answered

    def listing(self) -> Listing:
        """The model's entry at /models, if the host has one. It is free, so it finds a wrong URL or key first."""
        try:
            [content] = asyncio.run(self._send_all("models", [None]))
            listed = msgspec.json.decode(content, type=Listings).data
        except HostError as error:
            if error.status not in (403, 404, 405, 501):
                raise
            listed = []
        except (msgspec.DecodeError, UnicodeError):
            listed = []
        found = next((each for each in listed if each.id.lower() == self._model.lower()), Listing())
        if found.kind in ("embedding", "rerank"):
            raise InferenceError(f"{self._model} is of the kind {found.kind}. Give --model one that generates text.")
        return found

    def complete(self, route: str, requests: Sequence[Fields]) -> list[HostReply]:
        """Send requests, and return the replies in the same order. The order of arrival would favour short answers."""
        bodies = [
            {"model": self._model} | {name: value for name, value in fields.items() if value is not None}
            for fields in requests
        ]
        contents = asyncio.run(self._send_all(route, bodies))
        try:
            replies = [msgspec.json.decode(content, type=HostReply) for content in contents]
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InferenceError(
                f"{self._url}/{route} did not answer in OpenAI's format ({self._quoted(str(error))}). Check --url."
            ) from None
        self.usages += [reply.usage or HostUsage() for reply in replies]
        return replies

    async def _send_all(self, route: str, bodies: Sequence[Fields | None]) -> list[bytes]:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        slots = asyncio.Semaphore(self._concurrency)
        async with aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT) as session:

            async def send(body: Fields | None) -> bytes:
                async with slots:
                    return await self._send(session, f"{self._url}/{route}", body)

            try:
                async with asyncio.TaskGroup() as group:  # one failure cancels the rest, which would cost money
                    tasks = [group.create_task(send(body)) for body in bodies]
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _send(self, session: aiohttp.ClientSession, url: str, body: Fields | None) -> bytes:
        content = bytearray()
        try:
            # The key goes only where the user sent it.
            async with session.request("POST" if body else "GET", url, json=body, allow_redirects=False) as response:
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > _MAX_REPLY_BYTES:
                        raise InferenceError(f"{url} sent far more than was asked for. Check --url.")
        except TimeoutError:
            raise InferenceError(f"{url} did not answer in time. Check --url, or try again later.") from None
        except aiohttp.ClientError as error:
            raise InferenceError(f"Cannot reach {url} ({self._quoted(first_line(error))}). Check --url.") from None
        if (status := response.status) != 200:
            said = self._quoted(_error_message(bytes(content)) or response.reason or "no reason given")
            remedy = _REMEDIES.get(status, "Try again later." if status >= 500 else "Check --url.")
            raise HostError(f"{url} answered {status} ({said}). {remedy}", status)
        return bytes(content)

    def _quoted(self, said: str) -> str:
        """Make a host's words safe to print. Some repeat the key, and a stranger's text must not steer the terminal."""
        said = said.replace(self._key, "[key]") if self._key else said
        return "".join(each if each.isprintable() else " " for each in said[:_MAX_QUOTED_CHARACTERS]).rstrip(". ")


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_plain = parts.port != 0 and not ("@" in parts.netloc or parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and parts.hostname and is_plain:
            return url.rstrip("/")
    except ValueError:
        pass
    raise InferenceError("--url must look like https://HOST/v1, with no password or query. Give the key with --key.")


def _error_message(content: bytes) -> str | None:
    try:
        found = msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeError):
        return None
    for name in ("error", "message", "detail"):
        if isinstance(found, dict):
            found = found.get(name, found)
    return found if isinstance(found, str) else None
