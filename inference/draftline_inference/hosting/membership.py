"""The worker's side of joining a pool: what it tells the control plane, and what it makes of the answers."""

import asyncio
import os
import re
import secrets
import sys
from collections.abc import Mapping

import aiohttp
import msgspec

from draftline_inference.errors import InferenceError, first_line
from draftline_inference.hosting import address
from draftline_inference.hosting.launch import Launch
from draftline_inference.hosting.orders import Order, Report
from draftline_inference.hosting.process import TOKEN_VARIABLE

RETRY_SECONDS = 1
# A heartbeat's answer may wait for the test completion.
_TIMEOUT = aiohttp.ClientTimeout(total=14, sock_connect=3)
_CHUNK_TIMEOUT = aiohttp.ClientTimeout(sock_connect=3, sock_read=60)


class Standing(msgspec.Struct, frozen=True):
    """How the control plane sees this worker."""

    pool: str
    url: str
    state: str
    enabled: bool
    problem: str
    heartbeat_seconds: float
    silent_after_seconds: float
    running: int = 0  # by the gateways' count, once it is leaving or restarting
    drafter: Order | None = None  # None if it is to keep the one that it has
    keys: tuple[str, ...] | None = None  # None if it is to keep those that it has


class _Error(msgspec.Struct):
    message: str
    code: str


class _Answer(msgspec.Struct):
    data: Standing | None = None
    error: _Error | None = None


class _Down(Exception):
    """The control plane gave no answer. It may later."""


class _NotOurs(_Down):
    """Something else answered in its place."""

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


def say(line: str) -> None:
    print(f"draftline: {line}", file=sys.stderr, flush=True)


class Membership:
    standing: Standing  # the latest, once it has joined
    keys: tuple[str, ...] = ()  # the pool's, which the worker is to accept. An empty one stands for its own

    def __init__(self, session: aiohttp.ClientSession, launch: Launch, join_url: str, advertise: str | None) -> None:
        self._session, self._launch, self._advertise = session, launch, advertise
        self._control_plane = address.control_plane_url(join_url)
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise InferenceError(f"--join needs the pool's token. Set {TOKEN_VARIABLE} to it.")
        self._secret = secrets.token_urlsafe(32)
        self._serves = {
            "model": launch.served_model,
            "traits": dict(launch.traits),
            "context_length": launch.context_length,
        }
        self._url = self._last_said = ""
        self._has_served = False

    async def join(self) -> None:
        """Waits out a control plane that is down. Raises InferenceError if it refuses."""
        while True:
            try:
                return await self._apply_patiently()
            except _NotOurs as failure:
                raise InferenceError(f"Cannot join at {self._control_plane}: {failure}. {failure.remedy}") from None
            except _Down as failure:
                self._say_once(f"Waiting for the control plane at {self._control_plane}: {failure}.")
                await asyncio.sleep(RETRY_SECONDS)

    async def beat(self, state: str, figures: Mapping[str, float], drafter: Report | None = None) -> bool:
        """Whether it was heard. Raises InferenceError if the worker has been forgotten and may not join again."""
        heartbeat = {
            "state": state,
            "serves": self._serves,
            "figures": figures,
            "drafter": msgspec.to_builtins(drafter),
        }
        try:
            try:
                await self._post("heartbeat", self._secret, heartbeat)
            except _Refused as refusal:
                if refusal.code != "unknown_worker":
                    raise _Down(str(refusal).rstrip(".")) from None
                if state in ("leaving", "left"):
                    self.standing = msgspec.structs.replace(self.standing, running=0)
                    return True
                await self._apply_patiently()
                return False  # so that the next comes soon
        except _Down as failure:
            self._say_once(f"The control plane at {self._control_plane} takes no heartbeat: {failure}. Carrying on.")
            return False
        return True

    async def chunk(self, version_id: int, name: str, index: int) -> bytes:
        """A part of a drafter's file. Waits out a control plane that is down. Empty if the answer broke off."""
        url = f"{self._control_plane}/api/v1/fleet/drafters/{version_id}/{name}/{index}"
        headers = {"authorization": f"Bearer {self._secret}"}
        while True:
            try:
                async with self._session.get(
                    url, headers=headers, allow_redirects=False, timeout=_CHUNK_TIMEOUT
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
            async with self._session.post(
                url, json=body, headers=headers, allow_redirects=False, timeout=_TIMEOUT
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
            raise _NotOurs(response.status)
        self.standing = answer.data
        if answer.data.keys is not None:
            self.keys = answer.data.keys
        self._say_once(_in_words(answer.data, self._has_served))
        self._has_served |= answer.data.state == "ready"

    def _say_once(self, line: str) -> None:
        if line != self._last_said:
            say(line)
        self._last_said = line


def _in_words(standing: Standing, has_served: bool) -> str:
    place = f"the pool {standing.pool} as {standing.url}"
    if standing.state == "leaving":
        return f"Leaving the pool {standing.pool}."
    if standing.problem and standing.state == "ready":
        return f"Serving in {place}, with a problem. {standing.problem}"
    if standing.problem:
        return f"The control plane's test failed, and will be tried again. {standing.problem}"
    if standing.state == "restarting":
        return f"It is this worker's turn to change its drafter. It gets no traffic from the pool {standing.pool}."
    if standing.state == "loading" and has_served:
        return f"Getting no traffic from the pool {standing.pool} until it passes a test completion again."
    if standing.state == "loading":
        return f"Joined {place}. Traffic comes after a test completion."
    return f"Serving in {place}." if standing.enabled else f"In {place}, but drained by staff: it gets no traffic."
