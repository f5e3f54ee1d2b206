"""An installation that sells one server's model, and answers in one shape whoever gave them."""

import secrets
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import requests

from tests.engines.servers import CONTEXT, MODEL, Server
from tests.support.calls import Api, events
from tests.support.commands import embedded_environment, run, run_json, serving

INPUT_PRICE, CACHED_PRICE, OUTPUT_PRICE = 3, 1, 100  # dollars for a million tokens
PRICES = ["--input-price", INPUT_PRICE, "--cached-input-price", CACHED_PRICE, "--output-price", OUTPUT_PRICE]


class Counts(NamedTuple):
    prompt: int
    completion: int
    cached: int

    @classmethod
    def of(cls, usage):
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        return cls(usage["prompt_tokens"], usage["completion_tokens"], cached)

    @property
    def cost(self):
        fresh = self.prompt - self.cached
        return Decimal(fresh * INPUT_PRICE + self.cached * CACHED_PRICE + self.completion * OUTPUT_PRICE) / 10**6


@dataclass
class Choice:
    text: str = ""
    tool: str = ""
    arguments: str = ""
    finish_reason: str | None = None
    logprobs: list[tuple[str, Decimal | None]] = field(default_factory=list)

    def add(self, sent):
        said = sent.get("delta") or sent.get("message") or {}
        self.text += said.get("content") or sent.get("text") or ""
        for call in said.get("tool_calls") or ():
            self.tool += call["function"].get("name") or ""
            self.arguments += call["function"].get("arguments") or ""
        self.finish_reason = sent.get("finish_reason") or self.finish_reason
        scores = sent.get("logprobs") or {}
        self.logprobs += [(each["token"], each["logprob"]) for each in scores.get("content") or ()]
        self.logprobs += zip(scores.get("tokens", ()), scores.get("token_logprobs", ()), strict=True)


@dataclass
class Reply:
    choices: list[Choice]
    usage: dict
    last: dict  # the whole body, or the last chunk

    @property
    def counts(self):
        return Counts.of(self.usage)

    @property
    def text(self):
        [choice] = self.choices
        return choice.text


def post(api, **fields):
    """A greedy request, to the gateway or to a server."""
    path = "/v1/completions" if "prompt" in fields else "/v1/chat/completions"
    streaming = {"stream_options": {"include_usage": True}} if fields.get("stream") else {}
    body = {"model": MODEL, "temperature": 0, "max_tokens": 12, **streaming, **fields}
    return requests.post(api.url + path, json=body, headers=api.headers, stream=True)


def ask(api, **fields):
    response = post(api, **fields)
    assert response.status_code == 200, response.text
    if fields.get("stream"):
        *chunks, done = events(response)
        assert done == "[DONE]"
    else:
        chunks = [response.json(parse_float=Decimal)]
    choices = defaultdict(Choice)
    for chunk in chunks:
        assert "error" not in chunk
        for sent in chunk["choices"]:
            choices[sent["index"]].add(sent)
    return Reply([choices[index] for index in range(len(choices))], chunks[-1]["usage"], chunks[-1])


def ask_warm(api, **fields):
    """With the prompt in the server's cache, so that two requests meet the same state."""
    ask(api, **{**fields, "max_tokens": 1})
    return ask(api, **fields)


@dataclass
class Shop:
    server: Server | None
    environment: dict
    url: str

    def customer(self, credit=10):
        created = run_json(self.environment, "admin", "create-org", f"org-{secrets.token_hex(4)}", "--credit", credit)
        return Api(self.url, created["api_key"])


@contextmanager
def opened(server, folder, *pool_options):
    environment = embedded_environment(folder)
    environment.pop("DJANGO_SETTINGS_MODULE", None)
    run_json(environment, "migrate")
    run_json(environment, "admin", "add-model", MODEL, "--pool", "main", "--context-length", CONTEXT, *PRICES)
    run_json(environment, "admin", "add-pool", "main", *pool_options)
    run_json(environment, "admin", "add-worker", server.url, "--pool", "main")
    run_json(environment, "admin", "set-pool", "main", *server.engine.pool_options)
    with serving(environment) as gateway, audited(environment):
        yield Shop(server, environment, gateway.url)


@contextmanager
def audited(environment):
    yield
    audit = run(environment, "audit")
    assert audit.returncode == 0, audit.stdout + audit.stderr
