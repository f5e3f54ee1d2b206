"""Calls the API as a program does, and reads amounts as exact decimals."""

import json
from dataclasses import dataclass
from decimal import Decimal

import openai
import requests

HELLO = [{"role": "user", "content": "Say hello to me please"}]  # ten tokens to the scripted worker


@dataclass
class Api:
    url: str
    secret: str
    timeout: float | None = None  # of a chat, for each read

    @property
    def headers(self):
        return {"authorization": f"Bearer {self.secret}"}

    def sdk(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.secret, max_retries=0)

    def anthropic(self):
        import anthropic  # slow to load, and most runs of one file never need it

        return anthropic.Anthropic(base_url=self.url, api_key=self.secret, max_retries=0)

    def chat(self, **fields):
        body = {"model": "tiny", "messages": HELLO, **fields}
        url = f"{self.url}/v1/chat/completions"
        return requests.post(url, json=body, headers=self.headers, stream=True, timeout=self.timeout)

    def post(self, data, path="/v1/chat/completions", **headers):
        return requests.post(self.url + path, data=data, headers={**self.headers, **headers})

    def get(self, path, **query):
        response = requests.get(self.url + path, params=query, headers=self.headers)
        return response.json(parse_float=Decimal).get("data")

    def balance(self):
        return self.get("/v1/credits")["balance"]


def events(response):
    for line in response.iter_lines(chunk_size=None):
        if line.startswith(b"data: "):
            yield "[DONE]" if line == b"data: [DONE]" else json.loads(line[6:], parse_float=Decimal)


@dataclass
class Answer:
    """A whole response, streamed or not."""

    status: int
    text: str = ""
    finish_reason: str | None = None
    usage: dict | None = None
    error: dict | None = None
    id: str | None = None


def answer(response, rest=None):
    """`rest` is what is left of `events(response)`, if the caller has begun to read it."""
    if not response.headers["content-type"].startswith("text/event-stream"):
        body = response.json(parse_float=Decimal)
        if "error" in body:
            return Answer(response.status_code, error=body["error"])
        [choice] = body["choices"]
        return Answer(200, choice["message"]["content"], choice["finish_reason"], body["usage"], id=body["id"])
    result = Answer(response.status_code)
    for event in rest or events(response):
        if event != "[DONE]":
            result.error, result.id = event.get("error"), event.get("id", result.id)
            result.usage = event.get("usage") or result.usage
            for choice in event.get("choices", []):
                result.text += choice["delta"].get("content", "")
                result.finish_reason = choice["finish_reason"] or result.finish_reason
    return result
