"""A worker whose behaviour a test dictates. It follows vLLM's protocol, traps included."""

import asyncio
import json
import socket
import sys
import threading
from dataclasses import replace

from aiohttp import web

from tests.support.scripted_answers import (
    Script,
    as_asked,
    as_llama_cpp,
    choice_of,
    deltas,
    encoded,
    envelope,
    event,
    objection_to,
    prompts_of,
    usage,
)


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
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_post("/v1/completions", self._complete)
        app.router.add_post("/v1/embeddings", self._encode)
        app.router.add_post("/v1/rerank", self._encode)
        app.router.add_post("/tokenize", self._tokenize)
        app.router.add_post("/apply-template", self._apply_template)
        app.on_response_prepare.append(self._sign)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/health", self._health)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=2048).start()

    async def _sign(self, request, response):
        if self.script.is_llama_cpp:
            response.headers["server"] = "llama.cpp"

    async def _health(self, request):
        return web.Response()

    async def _models(self, request):
        return web.json_response({"object": "list", "data": [{"id": "scripted", "max_model_len": self.script.context}]})

    async def _tokenize(self, request):
        if not self.script.tokenizes:
            raise web.HTTPNotFound
        if self.script.is_llama_cpp:  # it reads only `content`
            return web.json_response({"tokens": [7] * len((await request.json()).get("content", "").split())})
        [(count, _)] = prompts_of(await request.json())
        return self._too_long() if count > 2 * self.script.context else web.json_response({"count": count})

    async def _apply_template(self, request):
        if not self.script.is_llama_cpp:
            raise web.HTTPNotFound
        [(count, _)] = prompts_of(await request.json())
        return web.json_response({"prompt": "word " * count})

    def _too_long(self):
        message = f"This model's maximum context length is {self.script.context} tokens. However, you asked for more."
        return web.json_response({"error": {"message": message, "type": "BadRequestError", "code": 400}}, status=400)

    async def _encode(self, request):
        body, script = await request.json(), self.script
        self.requests.append((request.headers, body))
        if script.reply:
            script = replace(script, **script.reply(body))
        if script.refusal:
            return web.json_response({"error": script.refusal[1]}, status=script.refusal[0])
        while script.pause_after is not None and not script.resume.is_set():  # noqa: ASYNC110 - set from another thread
            await asyncio.sleep(0.005)
        if script.then is not None:
            return web.Response(body=script.then)
        answer = encoded(script, body)
        return web.json_response(answer) if answer else self._too_long()

    async def _complete(self, request):
        body, script = await request.json(), self.script
        self.requests.append((request.headers, body))
        if script.reply:
            script = replace(script, **script.reply(body))
        prompts = prompts_of(body)
        longest = max(length for length, _ in prompts)
        max_tokens = body.get("max_tokens", max(1, script.context - longest) if "messages" in body else 16)
        if script.refusal:
            return web.json_response({"error": script.refusal[1]}, status=script.refusal[0])
        if objection := objection_to(script, body):
            return web.json_response({"error": {"message": objection, "code": 400}}, status=400)
        script = as_asked(script, body)
        if longest + max_tokens > script.context:
            return self._too_long()
        if not body.get("stream"):
            return web.json_response(_whole(script, longest, max_tokens))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await response.prepare(request)
            async for data in self._paced(script, self._events(script, body, prompts, max_tokens)):
                if not data:
                    request.transport.close()
                    break
                await response.write(data)
        except (asyncio.CancelledError, ConnectionError):
            self.dropped += 1
        finally:
            self.running -= 1
        return response

    async def _paced(self, script, events):
        chunks, unsent = -1, 0
        while True:
            if chunks == script.pause_after:
                if script.then is not None:
                    yield script.then
                    return
                while not script.resume.is_set():  # noqa: ASYNC110 - set from another thread
                    await asyncio.sleep(0.005)
            data, is_last = next(events)
            chunks += 1
            if data is None:
                unsent += 1
                continue
            if unsent:
                await asyncio.sleep(unsent * script.seconds_a_chunk)
            yield data
            if is_last:
                return
            unsent = 0
            await asyncio.sleep(script.seconds_a_chunk)

    def _events(self, script, body, prompts, max_tokens):
        """The choices take turns. Yields what to send in each step, if anything, and whether it is the end."""
        steps, finish_reason = deltas(script, max_tokens)
        owners = [prompt for prompt in prompts for _ in range(body.get("n", 1))]
        choices = [self._choice(script, body, *each, steps, finish_reason) for each in enumerate(owners)]
        for turn in zip(*choices, strict=True):
            yield from ((data, False) for data in turn)
        sent, passes = sum(count for _, count in steps), len(steps)
        figures = {
            "num_spec_steps": passes,
            "num_draft_tokens": 7 * passes,
            "num_accepted_draft_tokens": max(0, sent - passes),
            "mean_acceptance_length": sent / passes,
            **script.figures,
        }
        total = usage(sum(length for length, _ in prompts), sent * len(owners))
        summary = event(
            choices=[],
            usage={**total, "prompt_tokens_details": {"cached_tokens": script.cached_tokens}},
            metrics={"speculative_decoding": figures} if script.speculates and len(owners) == 1 else None,
        )
        has_summary = script.counts in ("running", "at the end") and not script.is_llama_cpp
        yield (summary if has_summary else b"") + b"data: [DONE]\n\n", True

    def _choice(self, script, body, index, prompt, steps, finish_reason):
        (prompt_tokens, prompt_text), sent, offset = prompt, 0, 0
        steps = [
            ({"role": "assistant", "content": prompt_text if body.get("echo") else ""}, 0),
            *_gathered(steps, body),
        ]
        for number, (delta, count) in enumerate(steps, 1):
            if delta is None:
                yield None
                continue
            sent += count
            self.generated += count
            is_last = number == len(steps)
            if body.get("speculation", {}).get("marks") and count > 1:  # as Draftline's own worker does
                delta = {**delta, "accepted_text": delta["content"].rstrip().rpartition(" ")[0]}
                delta["proposer"] = script.proposers[number % len(script.proposers)]
            choice = choice_of(body, index, delta, finish_reason if is_last else None, offset)
            offset += len(delta.get("content", ""))
            if is_last and script.stop_reason:
                choice["stop_reason"] = script.stop_reason
            if script.is_llama_cpp:
                yield as_llama_cpp(body, choice, prompt_tokens, sent, script.cached_tokens)
                continue
            counts = usage(prompt_tokens, sent)
            if number == 1 and script.states_cached_early and "messages" in body:
                counts["prompt_tokens_details"] = {"cached_tokens": script.cached_tokens}
            if script.counts_reasoning:  # the marks round the reasoning count too
                counts["completion_tokens_details"] = {"reasoning_tokens": min(sent, script.reasoning_tokens + 1)}
            data = event(choices=[choice], usage=counts if script.counts == "running" else None)
            yield data + (event(choices=[], usage=counts) if is_last and script.counts == "after each choice" else b"")


def _gathered(steps, body):
    """The steps under `stream_interval`: between the first and the last, text waits until it has that many tokens."""
    held, tokens = {}, 0
    for number, (delta, count) in enumerate(steps, 1):
        held = held | {key: held[key] + part if key in held else part for key, part in delta.items()}
        if (tokens := tokens + count) >= body.get("stream_interval", 0) or number in (1, len(steps)):
            yield held, tokens
            held, tokens = {}, 0
        else:
            yield None, 0


def _whole(script, prompt_tokens, max_tokens):
    """Text only. Draftline always streams from a worker; the gateways that it is measured against do not."""
    steps, finish_reason = deltas(script, max_tokens)
    message = {"role": "assistant", "content": "".join(delta.get("content", "") for delta, _ in steps)}
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    return envelope("chat.completion", choices=choices, usage=usage(prompt_tokens, sum(count for _, count in steps)))


if __name__ == "__main__":  # as a process that can be killed: PORT '{"tokens": 100}'
    worker = ScriptedWorker(int(sys.argv[1]), **json.loads(sys.argv[2]))
    threading.Event().wait()
