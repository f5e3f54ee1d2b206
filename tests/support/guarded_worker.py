"""A metered worker that checks keys, and can have the prompt cache of another server."""

import asyncio
import json

from aiohttp import web

from tests.support.metered_worker import MeteredWorker


class GuardedWorker(MeteredWorker):
    def __init__(self, *keys, open_paths=("/health",), **script):
        self.keys, self.open_paths = set(keys), open_paths  # with no keys, it is open
        self.keys_seen = set()
        super().__init__(**script)

    def describe(self, **entry):
        self.instead["/v1/models"] = {"text": json.dumps({"data": [{"id": "scripted", **entry}]})}

    async def _answer(self, request):
        if key := request.headers.get("authorization", "").removeprefix("Bearer "):
            self.keys_seen.add(key)
        if self.keys and key not in self.keys and request.path not in self.open_paths:
            return web.json_response({"error": f"Incorrect API key: {key}"}, status=401)
        return await super()._answer(request)


class CachingWorker(GuardedWorker):
    """Caches every prompt of at least `least_words`. A miss takes `reading_seconds`."""

    def __init__(self, *, honours_salt, reports=True, least_words=0, reading_seconds=0):
        self.honours_salt, self.reports = honours_salt, reports
        self.least_words, self.reading_seconds = least_words, reading_seconds
        self._cache = set()
        super().__init__()

    async def _complete(self, request):
        body = await request.json()
        prompt = body["messages"][0]["content"]
        entry, words = (prompt, self.honours_salt and body["cache_salt"]), len(prompt.split())
        is_hit = entry in self._cache and words >= self.least_words
        self._cache.add(entry)
        await asyncio.sleep(0 if is_hit else self.reading_seconds)
        details = {"cached_tokens": words * is_hit} if self.reports else None
        return web.json_response({"usage": {"prompt_tokens": words, "prompt_tokens_details": details}})


class LlamaCpp(GuardedWorker):
    """Two slots, taken in turn, and `--cache-ram`. tests/engines runs the server itself."""

    def __init__(self, *keys, cache_ram=False, speculative=False):
        self.cache_ram, self._prompts = cache_ram, []
        super().__init__(*keys, open_paths=("/health", "/v1/models"), is_llama_cpp=True)
        self.instead["/props"] = {"text": '{"total_slots": 2}'}
        self.instead["/slots"] = {"text": json.dumps([{"id": n, "speculative": speculative} for n in range(2)])}
        self.instead["/metrics"] = {"status": 501}

    async def _complete(self, request):
        body = await request.json()
        if body.get("stream"):
            return await super()._complete(request)
        kept, words = self._prompts if self.cache_ram else self._prompts[-2:], body["prompt"].split()
        cached = len(words) if words in kept and body["cache_prompt"] else 0
        self._prompts.append(words)
        return web.json_response({"timings": {"cache_n": cached}})
