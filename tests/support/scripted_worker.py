"""A worker whose behaviour a test dictates. It follows vLLM's streaming protocol, traps included.

A prompt has a token for each word, and five more for its template. Each token of output is one word.
"""

import asyncio
import json
import socket
import sys
import threading
from dataclasses import dataclass, field

from aiohttp import web

TEMPLATE_TOKENS = 5


@dataclass
class Script:
    tokens: int = 12
    tokens_a_chunk: int = 3
    word: str = "word "
    seconds_a_chunk: float = 0
    cached_tokens: int = 0
    context: int = 131_072
    counts: str = "running"  # or "at the end", or "never"
    tokenizes: bool = True
    speculates: bool = True
    refusal: tuple[int, dict] | None = None
    pause_after: int | None = None  # chunks of text; -1 is during prefill. `resume` goes on.
    then: bytes | None = None  # sent at the pause, in place of the rest; empty, it drops the connection
    resume: threading.Event = field(default_factory=threading.Event)


class ScriptedWorker:
    def __init__(self, port=0, **script):
        self.script = Script(**script)
        self.requests = []  # (headers, body) of each completion
        self.running = self.most_running = self.generated = self.dropped = 0
        self._socket = socket.create_server(("127.0.0.1", port), backlog=2048)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())

    def close(self):
        if self._thread.is_alive():
            self._run(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=32 << 20)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/tokenize", self._tokenize)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/health", self._health)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=2048).start()

    async def _health(self, request):
        return web.Response()

    async def _models(self, request):
        return web.json_response({"object": "list", "data": [{"id": "scripted", "max_model_len": self.script.context}]})

    async def _tokenize(self, request):
        if not self.script.tokenizes:
            raise web.HTTPNotFound
        count = prompt_tokens((await request.json())["messages"])
        return self._too_long() if count > 2 * self.script.context else web.json_response({"count": count})

    def _too_long(self):
        message = f"This model's maximum context length is {self.script.context} tokens. However, you asked for more."
        return web.json_response({"error": {"message": message, "type": "BadRequestError", "code": 400}}, status=400)

    async def _chat(self, request):
        body, script = await request.json(), self.script
        self.requests.append((request.headers, body))
        prompt = prompt_tokens(body["messages"])
        if script.refusal:
            return web.json_response({"error": script.refusal[1]}, status=script.refusal[0])
        if prompt + body.get("max_tokens", 1) > script.context:
            return self._too_long()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await response.prepare(request)
            async for data in self._events(prompt, body.get("max_tokens", script.context - prompt)):
                if not data:
                    request.transport.close()
                    break
                await response.write(data)
        except (asyncio.CancelledError, ConnectionError):
            self.dropped += 1
        finally:
            self.running -= 1
        return response

    async def _events(self, prompt, max_tokens):
        script = self.script
        total, sent, chunks = min(script.tokens, max_tokens), 0, -1
        while sent < total:
            if chunks == script.pause_after:
                if script.then is not None:
                    yield script.then
                    return
                while not script.resume.is_set():  # noqa: ASYNC110 - set from another thread
                    await asyncio.sleep(0.005)
            count = 0 if chunks < 0 else min(script.tokens_a_chunk, total - sent)
            sent, chunks = sent + count, chunks + 1
            self.generated += count
            finish = None if sent < total else "length" if script.tokens > max_tokens else "stop"
            delta = {"content": script.word * count} if count else {"role": "assistant", "content": ""}
            usage = _usage(prompt, sent) if script.counts == "running" else None
            yield event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}], usage=usage)
            await asyncio.sleep(script.seconds_a_chunk)
        if script.counts != "never":
            figures = {
                "num_spec_steps": chunks,
                "num_draft_tokens": 7 * chunks,
                "num_accepted_draft_tokens": sent - chunks,
                "mean_acceptance_length": sent / chunks,
            }
            usage = {**_usage(prompt, sent), "prompt_tokens_details": {"cached_tokens": script.cached_tokens}}
            yield event(
                choices=[], usage=usage, metrics={"speculative_decoding": figures} if script.speculates else None
            )
        yield b"data: [DONE]\n\n"


def prompt_tokens(messages):
    return TEMPLATE_TOKENS + sum(len(message["content"].split()) for message in messages)


def event(**fields):
    chunk = {"id": "chatcmpl-same-every-time", "object": "chat.completion.chunk", "model": "scripted", **fields}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _usage(prompt, completion):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


if __name__ == "__main__":  # as a process that can be killed: PORT '{"tokens": 100}'
    worker = ScriptedWorker(int(sys.argv[1]), **json.loads(sys.argv[2]))
    threading.Event().wait()
