"""The supervisor's HTTP client for its engine's health and metrics."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import aiohttp

from draftline_inference.hosting import address
from draftline_inference.hosting.launch import Launch
from draftline_inference.hosting.metrics import tokens_in

FORWARD_PASS_PERIOD_SECONDS = 5
_FORWARD_PASS_SECONDS = 20
_ANSWER_SECONDS = 3


class Answer(NamedTuple):
    status: int = 0  # 0 if none came
    text: str = ""


class EngineClient:
    def __init__(self, launch: Launch, keys: Callable[[], list[str]]) -> None:
        self._launch, self._keys = launch, keys
        self._url = address.local_url(launch.host, launch.port)
        self._ran_at = -math.inf
        self._tokens = 0.0

    async def get(self, path: str) -> str | None:
        answer = await self._ask(path, _ANSWER_SECONDS)
        return answer.text if answer.status == 200 else None

    async def is_healthy(self) -> bool:
        if await self.get("/health") is None:
            return False
        # vLLM's /health passes while its engine hangs.
        if self._launch.engine == "vllm" and time.monotonic() > self._ran_at + FORWARD_PASS_PERIOD_SECONDS:
            if not await self._runs_the_model():
                return False
            self._ran_at = time.monotonic()
        return True

    async def _runs_the_model(self) -> bool:
        if (status := (await self._ask("/health_generate", _FORWARD_PASS_SECONDS)).status) != 404:
            return status == 200
        # An older vLLM is alive if its token count has moved. Else ask for one token, which a busy one would queue.
        earlier, self._tokens = self._tokens, tokens_in(await self.get("/metrics") or "")
        request = {"model": self._launch.served_model, "prompt": "One", "max_tokens": 1}
        return (
            self._tokens > earlier or (await self._ask("/v1/completions", _FORWARD_PASS_SECONDS, request)).status == 200
        )

    async def _ask(self, path: str, seconds: float, body: object = None) -> Answer:
        key = next(filter(None, self._keys()), None)
        headers = {"authorization": f"Bearer {key}"} if key else {}
        method, url = "GET" if body is None else "POST", self._url + path
        with suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request(
                method, url, json=body, headers=headers, allow_redirects=False, timeout=aiohttp.ClientTimeout(seconds)
            ) as response:
                return Answer(response.status, await response.text(errors="replace"))
        return Answer()
