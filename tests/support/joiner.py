"""Plays a worker's supervisor, at the routes by which it joins."""

import json
import secrets

from draftline.fleet.pools import join_tokens, pools


class Joiner:
    def __init__(self, client, url, pool="main", **serves):
        self.client, self.url, self.secret = client, url, secrets.token_hex(16)
        self.token = join_tokens.rotate(pools.named(pool), None, f"{pool:-<32}")
        self.serves = {"model": "scripted", **serves}

    def post(self, route, bearer, body):
        data = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"authorization": f"Bearer {bearer}"}
        return self.client.post(f"/api/v1/fleet/{route}", data, "application/json", headers=headers)

    def join(self, **changes):
        body = {"url": self.url, "secret": self.secret, "engine": "vllm", "max_concurrency": 32, "gpus": 2}
        return self.post("join", self.token, {**body, "serves": self.serves, **changes})

    def beat(self, state="serving", **changes):
        return self.post("heartbeat", self.secret, {"state": state, "serves": self.serves, **changes})

    def serve(self):
        assert self.join().status_code == 200
        return self.beat().json()["data"]
