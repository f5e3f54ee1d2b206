"""Steady traffic that remembers what each client saw, and a watch on the holds."""

import http.client
import itertools
import json
import random
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psycopg
import requests

from tests.support.calls import HELLO, Answer, Api, answer, events

SILENCE_SECONDS = 150  # a request that hears nothing for this long has hung


@dataclass
class Call:
    number: int  # sent as the seed, by which its hold and its receipt are found even if no response came
    ended_at: float = 0
    stalled: bool = False  # such a request counts as ended from the start
    key: str = ""
    answer: Answer | None = None  # None if the connection broke, or the client left

    @property
    def is_whole(self):
        return self.answer is not None and self.answer.usage is not None


class Load:
    def __init__(self, cluster, urls, keys, clients, seed):
        self.calls, self.whole, self.hold_seen_at, self.crashes = [], [], {}, []
        self.avoided = set()  # the gateways that a load balancer would have taken out
        self._cluster, self._urls, self._keys = cluster, urls, keys
        self._numbers = itertools.count(1)
        self._stalled = []
        self._calling = self._watching = True
        self._clients = [self._thread(self._keep_calling, random.Random(f"{seed} {n}")) for n in range(clients)]
        self._watcher = self._thread(self._watch_holds)

    def stall(self, url):
        """Ask for more than the sockets' buffers hold, and never read it."""
        call = Call(next(self._numbers), time.time(), stalled=True)
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        connection.connect()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        body = json.dumps({"model": "wide", "messages": HELLO, "stream": True, "seed": call.number})
        connection.request("POST", "/v1/chat/completions", body, Api(url, self._keys[0]).headers)
        self._stalled.append(connection)
        self.calls.append(call)

    def stop_calling(self):
        self._calling = False
        for thread in self._clients:
            thread.join()

    def close(self):
        self.stop_calling()
        self._watching = False
        self._watcher.join()
        for connection in self._stalled:
            connection.close()

    def _thread(self, target, *arguments):
        def guarded():
            try:
                target(*arguments)
            except Exception as error:
                self.crashes.append(repr(error))

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _keep_calling(self, rng):
        while self._calling:
            url = rng.choice([url for url in self._urls if url not in self.avoided] or self._urls)
            call = Call(next(self._numbers), key=rng.choice(self._keys))
            api = Api(url, call.key, SILENCE_SECONDS)
            began_at = time.time()
            stream, leaves = rng.random() < 0.7, rng.random() < 0.1
            with (
                suppress(requests.RequestException),
                api.chat(stream=stream, seed=call.number, max_tokens=rng.choice([5, 60, 600])) as response,
            ):
                if stream and leaves and response.ok:
                    next(events(response), None)
                else:
                    call.answer = answer(response)
            call.ended_at = time.time()
            self.calls.append(call)
            assert call.ended_at - began_at < SILENCE_SECONDS, f"request {call.number} hung"
            if call.is_whole:
                self.whole.append(call)
            else:
                time.sleep(0.2)

    def _watch_holds(self):
        while self._watching:
            with suppress(psycopg.OperationalError):
                for (number,) in self._cluster.sql("SELECT notes->'sampling'->'seed' FROM billing_hold"):
                    self.hold_seen_at[number] = time.time()
            time.sleep(0.5)
