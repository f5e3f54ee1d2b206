"""A worker on a real port, and a client for it."""

import asyncio
import http.client
import json
import threading
import time
from contextlib import closing, contextmanager

import openai
import requests

from draftline_inference.core.ports import claim_port
from draftline_inference.worker.server import WorkerServer

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
KEY = {"Authorization": "Bearer secret"}
ASK = {"model": "tiny", "messages": [{"role": "user", "content": "Count to 3"}], "temperature": 0, "max_tokens": 16}
METERED = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.sdk = openai.OpenAI(base_url=self.url + "/v1", api_key="secret", max_retries=0)

    def get(self, path):
        return requests.get(self.url + path, headers=KEY, timeout=30)

    def post(self, body, path=CHAT):
        return requests.post(self.url + path, json=body, headers=KEY, timeout=30)

    def events(self, body, path=CHAT):
        *events, done = self.post(body, path).content.decode().removesuffix("\n\n").split("\n\n")
        assert done == "data: [DONE]"
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def text(self, body):
        return self.post(body).json()["choices"][0]["message"]["content"]

    def start(self, body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("POST", CHAT, json.dumps(body), KEY)
        return closing(connection)

    def wait_for_load(self, running, waiting):
        deadline = time.monotonic() + 30
        while True:
            samples = [line for line in self.get("/metrics").text.splitlines() if not line.startswith("#")]
            load = {line.partition("{")[0]: float(line.split()[-1]) for line in samples}
            if (load["vllm:num_requests_running"], load["vllm:num_requests_waiting"]) == (running, waiting):
                return
            assert time.monotonic() < deadline, load
            time.sleep(0.005)


def serving(model, costs=None):
    return running(lambda: WorkerServer(model, "tiny", max_concurrency=2, keys=lambda: ["secret"], costs=costs))


@contextmanager
def running(make_server):
    workers = []

    async def main():
        workers.append(make_server())
        await workers[0].serve_on(listener)

    with claim_port("127.0.0.1", 0) as listener:
        listener.listen()
        thread = threading.Thread(target=asyncio.run, args=[main()])
        thread.start()
        client = Client(listener.getsockname()[1])
        client.get("/health")
        client.stop = lambda: workers[0].handle_exit(15, None)
        try:
            yield client
        finally:
            client.sdk.close()
            client.stop()
            thread.join()
