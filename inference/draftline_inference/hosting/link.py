"""A worker's link to the control plane: joining a pool, sending heartbeats and downloading drafters."""

import asyncio
import os
import re
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec

from draftline_inference.core.errors import InferenceError, first_line
from draftline_inference.hosting import address
from draftline_inference.hosting.launch import Launch
from draftline_inference.hosting.messages import DrafterReport, WorkerStatus
from draftline_inference.hosting.process import TOKEN_VARIABLE

RETRY_SECONDS = 1
# A heartbeat's answer may wait for the test completion.
_TIMEOUT = aiohttp.ClientTimeout(total=14, sock_connect=3)
_CHUNK_TIMEOUT = aiohttp.ClientTimeout(sock_connect=3, sock_read=60)


def say(line: str) -> None:
    print(f"draftline: {line}", file=sys.stderr, flush=True)


class PoolLink(ABC):
    """What the supervisor needs of a control plane. `worker --join` reaches it by HTTP, and `up` by its database."""

    status: WorkerStatus  # the latest, once it has joined
    keys: tuple[str, ...] = ()  # the pool's, which the worker is to accept. An empty one stands for its own

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._serves = {
            "model": launch.served_model,
            "traits": dict(launch.traits),
            "context_length": launch.context_length,
        }
        self._last_said = ""
        self._has_served = False

    @abstractmethod
    async def join(self) -> None:
        """Set `status`. Waits out a control plane that is down, and raises InferenceError if it refuses."""

    @abstractmethod
    async def chunk(self, version_id: int, name: str, index: int) -> bytes:
        """A part of a drafter's file. Waits out a control plane that is down. Empty if the answer broke off."""

    @abstractmethod
    async def _send(self, heartbeat: dict[str, Any]) -> bool:
        """Deliver a heartbeat, and pass the answer to `_update`."""

    async def beat(self, state: str, figures: Mapping[str, float], drafter: DrafterReport | None = None) -> bool:
        """Send a heartbeat, and say whether it was heard. Raises InferenceError if the worker is out for good."""
        report = msgspec.to_builtins(drafter)
        return await self._send({"state": state, "serves": self._serves, "figures": figures, "drafter": report})

    def _update(self, status: WorkerStatus) -> None:
        self.status = status
        if status.keys is not None:
            self.keys = status.keys
        self._say_once(_in_words(status, self._has_served))
        self._has_served |= status.state == "ready"

    def _say_once(self, line: str) -> None:
        if line != self._last_said:
            say(line)
        self._last_said = line


class _Error(msgspec.Struct):
    message: str
    code: str


class _Answer(msgspec.Struct):
    data: WorkerStatus | None = None
    error: _Error | None = None


class _Down(Exception):
    """The control plane gave no answer. It may later."""


class _NotDraftline(_Down):
    """Another server answered in the control plane's place."""

    def __init__(self, status: int) -> None:
        super().__init__(f"it answered {status}, and not as Draftline does")
        self.remedy = (
            "Check that the control plane's DRAFTLINE_ALLOWED_HOSTS has that host."
            if status == 400  # Django's answer to a host that it does not know
            else "Give --join the gateway's private address, as in http://10.0.0.1:8000: "
            "the proxy at its public one may not pass on joining."
        )


class _Refused(InferenceError):
    def __init__(self, error: _Error, retry_after: str) -> None:
        super().__init__(error.message)
        self.code = error.code
        self.retry_seconds = int(retry_after) if retry_after.isdecimal() else None


class HttpLink(PoolLink):
    """The link over HTTP. Each call has its own connection, as servers close idle ones between heartbeats."""

    def __init__(self, launch: Launch, join_url: str, advertise: str | None) -> None:
        super().__init__(launch)
        self._advertise, self._url = advertise, ""
        self._control_plane = address.control_plane_url(join_url)
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise InferenceError(f"--join needs the pool's token. Set {TOKEN_VARIABLE} to it.")
        self._secret = secrets.token_urlsafe(32)

    async def join(self) -> None:
        while True:
            try:
                return await self._apply_patiently()
            except _NotDraftline as failure:
                raise InferenceError(f"Cannot join at {self._control_plane}: {failure}. {failure.remedy}") from None
            except _Down as failure:
                self._say_once(f"Waiting for the control plane at {self._control_plane}: {failure}.")
                await asyncio.sleep(RETRY_SECONDS)

    async def chunk(self, version_id: int, name: str, index: int) -> bytes:
        url = f"{self._control_plane}/api/v1/fleet/drafters/{version_id}/{name}/{index}"
        headers = {"authorization": f"Bearer {self._secret}"}
        while True:
            try:
                async with aiohttp.request(
                    "GET", url, headers=headers, allow_redirects=False, timeout=_CHUNK_TIMEOUT
                ) as got:
                    if got.status == 200:
                        return await got.read()
                    # After a 401, the next heartbeat joins again.
                    if got.status < 500 and got.status not in (401, 408, 429):
                        raise InferenceError(f"The control plane answered {got.status} when asked for {name}.")
            except aiohttp.ClientPayloadError:
                return b""
            except (aiohttp.ClientError, TimeoutError):
                pass
            await asyncio.sleep(RETRY_SECONDS)

    async def _send(self, heartbeat: dict[str, Any]) -> bool:
        try:
            try:
                await self._post("heartbeat", self._secret, heartbeat)
            except _Refused as refusal:
                if refusal.code != "unknown_worker":
                    raise _Down(str(refusal).rstrip(".")) from None
                if heartbeat["state"] in ("leaving", "left"):
                    self.status = msgspec.structs.replace(self.status, running=0)
                    return True
                await self._apply_patiently()
                return False  # so that the next comes soon
        except _Down as failure:
            self._say_once(f"The control plane at {self._control_plane} takes no heartbeat: {failure}. Carrying on.")
            return False
        return True

    async def _apply_patiently(self) -> None:
        try:
            await self._apply()
        except _Refused as refusal:
            if refusal.retry_seconds is None:
                raise
            # After kill -9, the address is held by our own former self until that has been silent for long enough.
            say(f"{self._url} is taken. Waiting {refusal.retry_seconds} s to see whether its holder is alive.")
            await asyncio.sleep(refusal.retry_seconds)
            await self._apply()

    async def _apply(self) -> None:
        launch = self._launch
        try:
            self._url = await asyncio.to_thread(address.own_url, launch, self._control_plane, self._advertise)
        except OSError as error:
            raise _Down(first_line(error)) from None
        application = {
            "url": self._url,
            "secret": self._secret,
            "engine": launch.engine,
            "serves": self._serves,
            "max_concurrency": launch.max_concurrency,
            "gpus": launch.gpus,
        }
        await self._post("join", self._token, application)

    async def _post(self, route: str, bearer: str, body: object) -> None:
        url, headers = f"{self._control_plane}/api/v1/fleet/{route}", {"authorization": f"Bearer {bearer}"}
        try:
            async with aiohttp.request(
                "POST", url, json=body, headers=headers, allow_redirects=False, timeout=_TIMEOUT
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _Down(first_line(error)) from None
        if response.status >= 500 or response.status in (408, 429):
            raise _Down(f"it answered {response.status}")
        try:
            answer = msgspec.json.decode(content, type=_Answer)
        except (msgspec.DecodeError, ValueError):
            answer = _Answer()
        if answer.error and response.status != 404:
            raise _Refused(answer.error, response.headers.get("retry-after", ""))
        if answer.data is None:
            raise _NotDraftline(response.status)
        self._update(answer.data)


def _in_words(status: WorkerStatus, has_served: bool) -> str:
    place = f"the pool {status.pool} as {status.url}"
    if status.state == "leaving":
        return f"Leaving the pool {status.pool}."
    if status.problem and status.state == "ready":
        return f"Serving in {place}, with a problem. {status.problem}"
    if status.problem:
        return f"The control plane's test failed, and will be tried again. {status.problem}"
    if status.state == "restarting":
        return f"It is this worker's turn to change its drafter. It gets no traffic from the pool {status.pool}."
    if status.state == "loading" and has_served:
        return f"Getting no traffic from the pool {status.pool} until it passes a test completion again."
    if status.state == "loading":
        return f"Joined {place}. Traffic comes after a test completion."
    return f"Serving in {place}." if status.enabled else f"In {place}, but drained by staff: it gets no traffic."
