"""On vLLM, speculation changes only speed. Requests that switch it off go to a twin pool with no drafter."""

import json
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest
import torch
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM, AutoTokenizer

from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import Request, SamplingParams
from draftline_inference.measuring import runs
from tests.engines.shop import ask
from tests.support.cluster import ROOT
from tests.support.commands import run

pytestmark = [pytest.mark.process, pytest.mark.timeout(3600)]

OFF = {"speculation": {"mode": "off"}}
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
SETTINGS = [
    {"temperature": 1},
    {"temperature": 0.7},
    {"temperature": 1.2, "top_k": 20},
    {"temperature": 1, "top_p": 0.9},
    {"temperature": 1.5, "min_p": 0.05},
    {"temperature": 0.9, "presence_penalty": 1, "frequency_penalty": 0.5},
    {"temperature": 0.9, "repetition_penalty": 1.3},
    {"temperature": 1, "response_format": {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}},
    {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.02, "presence_penalty": 0.5},
    {"temperature": 1.1, "top_k": 5, "logprobs": True, "top_logprobs": 3},
]


def chats(kind, count):
    rows = (ROOT / f"training/validation/{kind}.jsonl").read_text().splitlines()[:count]
    return [row.get("messages") or [{"role": "user", "content": row["prompt"]}] for row in map(json.loads, rows)]


SEEDED = [
    {"messages": messages, "seed": seed, "max_tokens": 16, **settings}
    for seed, (messages, settings) in enumerate(
        zip(chats("code", 10) + chats("maths", 10) + chats("chat", 10), cycle(SETTINGS))
    )
]


def together(api, requests, **fields):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(lambda request: ask(api, **request, **fields), requests))


def among_unseeded(api, requests, **fields):
    """Every third request in flight has no seed."""
    mixed = []
    for index, request in enumerate(requests):
        mixed += [request, *([{**request, "seed": None, "temperature": index % 4 // 2}] if index % 2 else [])]
    return [
        reply
        for request, reply in zip(mixed, together(api, mixed, **fields), strict=True)
        if request["seed"] is not None
    ]


def acceptance(figures):
    return 1 + sum(each["accepted"] for each in figures) / sum(each["steps"] for each in figures)


@pytest.fixture(scope="module")
def fleet(fleet):
    with (
        fleet.worker("drafted") as drafted,
        fleet.worker("plain", "--drafter", "none") as plain,
    ):
        drafted.wait(), plain.wait()
        fleet.admin("set-pool", "drafted", "--twin", "plain")
        yield fleet


@pytest.fixture(scope="module")
def api(fleet):
    return fleet.customer()


@pytest.fixture(scope="module")
def plain_replies(api):
    replies = together(api, SEEDED, **OFF)
    assert {reply.usage["speculation"]["drafted"] for reply in replies} == {0}
    return replies


@pytest.fixture(scope="module")
def two_drafts(fleet):
    """A model that drafts two tokens a step, for tests that sample many: Triton's interpreter is slow on each draft."""
    with fleet.worker("short", vllm=["--speculative-config.num_speculative_tokens", "2"]) as worker:
        fleet.offer("short", "short")
        fleet.admin("set-pool", "short", "--twin", "plain")
        worker.wait()
        yield "short"


def test_greedy_text_is_the_same_and_the_drafters_acceptance_is_the_built_in_engines(fleet, api):
    requests = [{"messages": messages, "max_tokens": 48} for messages in chats("code", 6) + chats("maths", 4)]
    drafted, plain = together(api, requests), together(api, requests, **OFF)
    assert [reply.text for reply in drafted] == [reply.text for reply in plain]
    with fleet.worker("alone", VLLM_PLUGINS="") as worker:  # it copies no drafts
        fleet.offer("alone", "alone")
        worker.wait()
        drafted = together(api, requests, model="alone")

    model = load_model(DEFAULT_MODEL, None, "cpu", "float32", None)
    prompts = [model.tokenizer.encode_chat(each["messages"]) for each in requests]
    built_in = runs.run(Engine(model, 1), [Request(prompt, SamplingParams(temperature=0), 48) for prompt in prompts])
    assert [len(each.answer) for each in built_in] == [reply.counts.completion for reply in drafted]
    ours = acceptance([{"accepted": each.speculation.accepted, "steps": each.speculation.steps} for each in built_in])
    theirs = acceptance([reply.usage["speculation"] for reply in drafted])
    print(f"acceptance length: {theirs:.3f} in vLLM, {ours:.3f} built in")
    assert theirs == pytest.approx(ours, rel=0.05) and theirs > 2


def test_seeded_text_and_logprobs_are_the_same_with_and_without_the_drafter(api, plain_replies):
    replies = among_unseeded(api, SEEDED)
    assert [reply.text for reply in replies] == [reply.text for reply in plain_replies]
    length = acceptance([reply.usage["speculation"] for reply in replies])
    print(f"{len(replies)} of {len(SEEDED)} seeded answers are the same, at an acceptance length of {length:.3f}")
    assert len(replies) == 30 and length > 1.2

    def logprobs(replies):
        scored = [(reply.last["choices"][0]["logprobs"] or {}).get("content", ()) for reply in replies]
        return [
            float(one["logprob"]) for tokens in scored for token in tokens for one in (token, *token["top_logprobs"])
        ]

    assert logprobs(replies) == pytest.approx(logprobs(plain_replies), abs=1e-3)
    assert len(logprobs(replies)) > 100 and min(logprobs(replies)) > -30


def test_without_the_plugin_seeded_text_differs_and_nothing_is_promised(fleet, api, plain_replies):
    with fleet.worker("stock", "--no-plugin") as worker:
        fleet.offer("stock", "stock")
        worker.wait()
        replies = among_unseeded(api, SEEDED, model="stock")
        assert (api.sdk().models.retrieve("stock").same_text, worker.get("/v1/models", "wrong").status_code) == (
            None,
            401,
        )
    same = sum(ours.text == plain.text for ours, plain in zip(replies, plain_replies, strict=True))
    print(f"without the plug-in, {same} of {len(SEEDED)} are the same")
    assert same < 25


def chances_of_three_tokens(prompt, temperature, top_k):
    """Of each text that they can spell, by `transformers`."""
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    target = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32).requires_grad_(False)
    chances = {(): 1.0}
    for _ in range(3):
        top = (
            target(torch.tensor([tokenizer.encode(prompt) + list(each) for each in chances])).logits[:, -1].topk(top_k)
        )
        rows = zip(chances.items(), top.indices.tolist(), (top.values / temperature).softmax(-1).tolist(), strict=True)
        chances = {
            (*answer, token): chance * next_chance
            for (answer, chance), tokens, next_chances in rows
            for token, next_chance in zip(tokens, next_chances, strict=True)
        }
    return {tuple(tokenizer.decode([token]) for token in answer): chance for answer, chance in chances.items()}


def p_value(seen, chances, place):
    """Of the token at that place, together with those before it."""
    observed, expected = Counter(answer[: place + 1] for answer in seen), Counter()
    for answer, chance in chances.items():
        expected[answer[: place + 1]] += chance * len(seen)
    common = [answer for answer, count in expected.items() if count >= 5]
    counts = [[each[answer] for answer in common] for each in (observed, expected)]
    if len(common) < len(expected):
        counts = [[*each, len(seen) - math.fsum(each)] for each in counts]
    return chisquare(*counts, sum_check=False).pvalue


def test_over_many_seeds_drafted_tokens_follow_the_targets_distribution(api, two_drafts):
    prompt, top_k = "def count(items):\n    total = 0\n    for", 3
    requests = [{"prompt": prompt, "seed": seed, "temperature": 2, "top_k": top_k} for seed in range(400)]
    replies = together(api, requests, model=two_drafts, max_tokens=3, logprobs=0)
    seen = [tuple(token for token, _ in reply.choices[0].logprobs) for reply in replies]
    accepted = sum(reply.usage["speculation"]["accepted"] > 0 for reply in replies)
    assert 40 < accepted < 360, "both accepted and rejected drafts must be common"

    chances, too_cold = (chances_of_three_tokens(prompt, temperature, top_k) for temperature in (2, 1.3))
    print(f"p = {p_value(seen, chances, 1):.3f} and {p_value(seen, chances, 2):.3f}; {accepted} had a draft accepted")
    assert set(seen) <= set(chances)
    assert min(p_value(seen, chances, 1), p_value(seen, chances, 2)) > 0.001 > p_value(seen, too_cold, 2)


def test_verify_passes(fleet, api, two_drafts):
    options = ["--url", f"{fleet.url}/v1", "--model", two_drafts, "--reference", DEFAULT_MODEL, "--key", api.secret]
    result = run(fleet.environment, "verify", *options, "--concurrency", 1)  # or an answer outlasts its patience
    print(result.stdout)
    assert result.returncode == 0, result.stdout + result.stderr
