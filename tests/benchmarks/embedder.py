"""The built-in embedder through the gateway, against sentence-transformers' own `encode` on the same texts.

python -m tests.benchmarks.embedder [--model ID] [--texts N] [--rounds N] [--clients N]

The texts are paragraphs of the manual. The library runs at the best of several batch sizes. The contenders take turns
in each round, and a share is the median of the rounds' shares. The gateway and the client use the worker's cores.
Run it on an idle machine: the library's threads spin as they wait, so other load slows it far more than the worker.
"""

import argparse
import asyncio
import base64
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
import requests
from sentence_transformers import SentenceTransformer

from draftline_inference.checkpoints import hub
from draftline_inference.core.defaults import SMALL_EMBEDDING_MODEL, served_name
from tests.support.commands import embedded_environment, run_json, serving

BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
DOCS = Path(__file__).parents[2] / "docs"


def paragraphs(library, count):
    found = {each.strip() for page in DOCS.rglob("*.md") for each in page.read_text().split("\n\n")}
    texts = sorted(each for each in found if each[:1].isalpha())
    random.Random(0).shuffle(texts)
    tokens = [len(library.tokenizer(text, verbose=False)["input_ids"]) for text in texts]
    fitting = [(text, length) for text, length in zip(texts, tokens, strict=True) if length <= library.max_seq_length]
    return [text for text, _ in fitting[:count]], sum(length for _, length in fitting[:count])


async def embed(url, key, model, inputs, clients):
    """Each of `inputs` is one request's texts. Returns all their vectors, in order."""
    slots = asyncio.Semaphore(clients)
    async with aiohttp.ClientSession(headers={"authorization": f"Bearer {key}"}) as session:

        async def ask(texts):
            body = {"model": model, "input": texts, "encoding_format": "base64"}
            async with slots, session.post(f"{url}/v1/embeddings", json=body) as response:
                answer = await response.json()
            assert response.ok, answer
            return [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in answer["data"]]

        return np.concatenate(await asyncio.gather(*map(ask, inputs)))


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def passes(worker_url):
    metrics = requests.get(f"{worker_url}/metrics").text
    return float(re.search(r"^vllm:iteration_tokens_total_count\S* (\S+)", metrics, re.MULTILINE)[1])


def measure(environment, url, options):
    organisation = run_json(environment, "admin", "create-org", "benchmark", "--credit", 100)
    run_json(environment, "admin", "set-limits", "benchmark", "--rpm", 10**6, "--tpm", 10**9, "--concurrency", 10**4)
    [worker] = run_json(environment, "admin", "list-workers")["workers"]
    library = SentenceTransformer(str(hub.find_retrieval_model(options.model)))
    texts, tokens = paragraphs(library, options.texts)
    expected = library.encode(texts)

    def through_gateway(inputs, clients):
        return lambda: asyncio.run(embed(url, organisation["api_key"], served_name(options.model), inputs, clients))

    def alone(size):
        return lambda: library.encode(texts, batch_size=size)

    by_size = {size: min(timed(alone(size))[1] for _ in range(2)) for size in BATCH_SIZES}
    best = min(by_size, key=by_size.get)
    singly = [[text] for text in texts]
    contenders = {
        "library": alone(best),
        "one_request": through_gateway([texts], 1),
        "concurrent_requests": through_gateway(singly, options.clients),
        "one_request_at_a_time": through_gateway(singly, 1),
    }
    contenders["one_request"]()  # to warm the worker
    seconds, passes_of = {name: [] for name in contenders}, dict.fromkeys(contenders, 0)
    for _ in range(options.rounds):
        for name, work in contenders.items():
            before = passes(worker["url"])
            vectors, took = timed(work)
            np.testing.assert_allclose(vectors, expected, atol=1e-4)
            seconds[name].append(took)
            passes_of[name] += passes(worker["url"]) - before

    figures = {"texts": len(texts), "tokens": tokens, "clients": options.clients, "library_batch_size": best}
    for name, times in seconds.items():
        figures[name] = {"texts_per_second": round(len(texts) / statistics.median(times), 1)}
        if name != "library":
            shares = [theirs / ours for theirs, ours in zip(seconds["library"], times, strict=True)]
            figures[name] |= {
                "share_of_library": round(statistics.median(shares), 2),
                "range": [round(min(shares), 2), round(max(shares), 2)],
                "texts_a_pass": round(options.rounds * len(texts) / passes_of[name], 1),
            }
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL_EMBEDDING_MODEL)
    parser.add_argument("--texts", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--clients", type=int, default=64)
    options = parser.parse_args()
    hub.find_retrieval_model(options.model)  # first, as `up` is silenced: it logs a line for each request
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        environment = embedded_environment(folder)
        with serving(environment, "--model", options.model, command="up", **silent) as up:
            print(json.dumps(measure(environment, up.url, options)))
            up.terminate()
            up.wait()


if __name__ == "__main__":
    main()
