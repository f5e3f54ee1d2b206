"""A scripted worker with hard slots, as an engine has, which counts what they were used for.

A request that finds none free waits inside it. Then it takes a fixed time to its first token and for each one after.
"""

import asyncio
import json
import sys
import threading
import time

from aiohttp import web

from tests.support.scripted_worker import ScriptedWorker


class SlottedWorker(ScriptedWorker):
    def __init__(self, port, slots, first_token_seconds, **script):
        self._slots, self._first_token_seconds = asyncio.Semaphore(slots), first_token_seconds
        self._stays = []  # when each request had its slot, the first word of its prompt, and whether it finished
        super().__init__(port, tokens=10_000, tokens_a_chunk=1, **script)

    async def _models(self, request):
        return web.json_response(self._stays) if "stays" in request.query else await super()._models(request)

    async def _complete(self, request):
        body = await request.json()
        async with self._slots:
            self._stays.append(stay := [time.time(), None, body["messages"][0]["content"].split()[0], False])
            try:
                await asyncio.sleep(self._first_token_seconds - self.script.seconds_a_chunk)
                response = await super()._complete(request)
                stay[3] = request.transport is not None and not request.transport.is_closing()
                return response
            finally:
                stay[1] = time.time()


def start(cluster, model, slots, **options):
    worker = cluster.worker(model, slots)
    worker.kill()
    worker.command[worker.command.index("-m") + 1] = __name__
    worker.command[-1] = json.dumps({"slots": slots, **options})
    worker.start()
    return worker


if __name__ == "__main__":
    worker = SlottedWorker(int(sys.argv[1]), **json.loads(sys.argv[2]))
    threading.Event().wait()
