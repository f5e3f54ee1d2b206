"""One-off questions to a worker from a command. The gateway has its own client."""

import asyncio
from typing import Any

import aiohttp
from django.conf import settings

TIMEOUT_SECONDS = 3


def worker_headers() -> dict[str, str]:
    return {"authorization": f"Bearer {settings.WORKER_API_KEY}"} if settings.WORKER_API_KEY else {}


def get_json(url: str) -> dict[str, Any] | None:
    """The object that a worker answers with, or None if it gives none."""

    async def get() -> Any:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)) as session,
            session.get(url, headers=worker_headers(), allow_redirects=False) as response,
        ):
            return await response.json(content_type=None) if response.status == 200 else None

    try:
        answer = asyncio.run(get())
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return None
    return answer if isinstance(answer, dict) else None


def served_models(address: str) -> dict[str, int | None]:
    """Each model that a worker serves, with its context length where it says."""
    try:
        return {
            str(model["id"]): model.get("max_model_len") for model in (get_json(f"{address}/v1/models") or {})["data"]
        }
    except (KeyError, TypeError):
        return {}
