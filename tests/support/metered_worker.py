"""A scripted worker that also has vLLM's /metrics, and whose routes a test can replace."""

import json
import os
import signal
import sys
import threading

from aiohttp import web

from tests.support.scripted_worker import ScriptedWorker


class MeteredWorker(ScriptedWorker):
    def __init__(self, port=0, **script):
        self.instead = {}  # by path, the keywords of the response to give
        self.paths = []
        super().__init__(port, **script)

    async def _start(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        app.on_response_prepare.append(self._sign)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()

    async def _answer(self, request):
        self.paths.append(request.path)
        if request.path in self.instead:
            return web.Response(**self.instead[request.path])
        routes = {
            "/health": self._health,
            "/health_generate": self._health,
            "/metrics": self._metrics,
            "/v1/models": self._models,
            "/tokenize": self._tokenize,
        }
        return await routes.get(request.path, self._complete)(request)

    async def _metrics(self, request):
        values = {
            "num_requests_running": self.running,
            "num_requests_waiting": 0,
            "generation_tokens_total": self.generated,
            "requests_seen": len(self.requests),  # for tests alone
        }
        return web.Response(text="".join(f'vllm:{name}{{engine="0"}} {value}\n' for name, value in values.items()))


if __name__ == "__main__":  # as an engine: PORT '{"tokens": 100}'. SIGUSR1 resumes it, and SIGUSR2 hangs it.
    signal.signal(signal.SIGUSR1, lambda *_: worker.script.resume.set())
    signal.signal(signal.SIGUSR2, lambda *_: worker.instead.update({"/health_generate": {"status": 503}}))
    signal.signal(signal.SIGHUP, lambda *_: os._exit(0))  # as vLLM's server does when its engine has died
    worker = MeteredWorker(int(sys.argv[1]), **json.loads(sys.argv[2]))
    while not threading.Event().wait(0.05):  # a signal that reaches the other thread is handled only as this one wakes
        pass
