"""How long one large call stalls another organisation's stream, and how a stored conversation's cost grows.

python -m tests.benchmarks.large_calls [--rounds 5]

One gateway runs on PostgreSQL and Redis, with scripted workers. The stream has a chunk every 5 ms, and a stall is its
longest gap over that. It fails on a stall of 50 ms, or if a turn's time or room grows faster than its conversation.
"""

import argparse
import base64
import io
import json
import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from statistics import median

import requests
from PIL import Image

from tests.benchmarks import installation
from tests.support.calls import Api

MOST_STALL_MS = 50
CHUNK_SECONDS = 0.005
DIMENSIONS = 1536
TURNS = 200
CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"


def noise(size, kind, **options):
    """A new picture of about 10 MB, which the gateway has not seen."""
    file = io.BytesIO()
    Image.frombytes("RGB", size, random.randbytes(3 * size[0] * size[1])).save(file, kind, **options)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


def embeddings(form):
    return "/v1/embeddings", {"model": "embed", "input": [f"text {n}" for n in range(2048)], "encoding_format": form}


def image(path, *picture, **options):
    turns = [{"role": "user", "content": [{"type": "image_url", "image_url": noise(*picture, **options)}]}]
    return path, {"model": "see", "messages" if path == CHAT else "input": turns}


CALLS = {
    "none": None,
    "2,048 embeddings as floats": lambda: embeddings("float"),
    "2,048 embeddings as base64": lambda: embeddings("base64"),
    "a PNG that is passed on": lambda: image(CHAT, (1826, 1826), "PNG", compress_level=0),
    "a JPEG that is scaled down": lambda: image(CHAT, (4000, 2800), "JPEG", quality=90),
    "a PNG that is stored": lambda: image(RESPONSES, (1826, 1826), "PNG", compress_level=0),
    "a follow-up to that": lambda: (RESPONSES, {"model": "see", "input": "Go on", "previous_response_id": _last["id"]}),
}
_last = {}


def make_call(api, name):
    """Runs in a process of its own. Returns when the call began and ended, and the larger of its two bodies."""
    if CALLS[name] is None:
        began = time.monotonic()
        time.sleep(1)
        return began, time.monotonic(), 0
    path, body = CALLS[name]()
    data, began = json.dumps(body).encode(), time.monotonic()
    response = api.post(data, path)
    ended = time.monotonic()
    assert response.ok, response.text
    if "stored" in name:
        _last.update(response.json())
        assert _last["store"]
    return began, ended, max(len(data), len(response.content))


def stall_ms(neighbour, call):
    arrivals = []
    with neighbour.chat(model="paced", stream=True) as stream:
        running = None
        for _ in stream.iter_content(None):
            arrivals.append(time.monotonic())
            running = running or call()
            if running.done():
                break
    began, ended, size = running.result(timeout=0)
    longest = max(later - earlier for earlier, later in pairwise(arrivals) if later > began and earlier < ended)
    return (longest - CHUNK_SECONDS) * 1000, size


def stalls(api, neighbour, rounds):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
        for name in CALLS:
            runs = [stall_ms(neighbour, lambda name=name: client.submit(make_call, api, name)) for _ in range(rounds)]
            each = [round(ms) for ms, _ in runs]
            print(json.dumps({"call": name, "mb": round(runs[0][1] / 1e6, 1), "stall_ms": each}), flush=True)
            if max(each) >= MOST_STALL_MS:
                yield f"{name} stalled a stream for {max(each)} ms"


def conversation(cluster, api, style):
    """Each turn adds 400 bytes. Around turns 50, 100 and 200: the median time of a turn, and the room that it took."""
    session, items, last, taken = requests.Session(), [], None, []
    for number in range(TURNS):
        items.append({"role": "user", "content": f"{number:03} " * 100})
        fields = {"input": items} if style == "item_reference" else {"input": items[-1:], style: last and last["id"]}
        data, began = json.dumps({"model": "see", **fields}), time.perf_counter()
        last = session.post(api.url + RESPONSES, data, headers=api.headers).json()
        taken.append((time.perf_counter() - began, last["id"][5:37]))
        items += [{"type": "item_reference", "id": item["id"]} for item in last["output"]]
    sizes = dict(cluster.sql("SELECT substr(request_id, 5), size FROM stored_responses_storedturn"))
    ms = {
        turn: round(1000 * median(seconds for seconds, _ in taken[turn - 9 : turn]), 1) for turn in (10, 50, 100, TURNS)
    }
    room = {turn: sizes[taken[turn - 1][1]] for turn in ms}
    print(json.dumps({"conversation": style, "ms": ms, "bytes": room}), flush=True)
    if ms[TURNS] > 4 * ms[50] or room[TURNS] > 1.05 * room[50]:
        yield f"with {style}, a turn's cost grows faster than its conversation"


def measure(cluster, rounds):
    gateway = cluster.gateway()
    cluster.worker("paced", tokens=100_000, tokens_a_chunk=1, seconds_a_chunk=CHUNK_SECONDS)
    cluster.worker("embed", dimensions=DIMENSIONS)
    cluster.worker("see")
    cluster.sql("UPDATE fleet_pool SET kind = 'embedding' WHERE name = 'embed'")
    cluster.sql("UPDATE fleet_pool SET image_tokens = 4100 WHERE name = 'see'")
    api, neighbour = (Api(gateway.url, installation.limited_key(cluster, name)) for name in ("large", "neighbour"))
    cluster.wait()
    yield from stalls(api, neighbour, rounds)
    for style in ("previous_response_id", "item_reference"):
        yield from conversation(cluster, api, style)
    if (audit := cluster.audit()).returncode:
        yield f"the audit failed: {audit.stdout}{audit.stderr}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    with installation.durable_cluster() as cluster:
        problems = list(measure(cluster, parser.parse_args().rounds))
    print(*problems, sep="\n")
    raise SystemExit(bool(problems))
