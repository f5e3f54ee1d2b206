"""What a batch does to live requests on the real model, where the two share the worker's cores as well as its slots.

    python -m tests.benchmarks.spare_compute

Live requests come one at a time to `draftline up`, in turns without a batch and with one.
"""

import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from tests.e2e.running import Site
from tests.support import batches
from tests.support.calls import Api, answer
from tests.support.commands import embedded_environment
from tests.support.waiting import wait_until

ROUNDS, REQUESTS = 4, 25


def body(number):
    said = f"{number}. Write a short story about a lighthouse keeper who finds {number} letters on the shore."
    return {"model": "smollm2-135m", "messages": [{"role": "user", "content": said}], "max_tokens": 48}


def main():
    timings, lines_a_second = defaultdict(list), []
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Site(Path(sys.executable), embedded_environment(folder), Path(folder))) as site,
    ):
        site.start()
        live, client = Api(site.url, site.new_key("Live")), Api(site.url, site.new_key("Batches")).sdk()
        answer(live.chat(**body(0)))
        for case in ("alone", "with a batch") * ROUNDS:
            if case != "alone":
                batch = batches.submit(client, [batches.line(str(number), **body(number)) for number in range(2000)])
                wait_until(lambda its=batch.id: client.batches.retrieve(its).request_counts.completed, seconds=120)
                began, done = time.monotonic(), client.batches.retrieve(batch.id).request_counts.completed
            for _ in range(REQUESTS):
                time.sleep(0.5)
                timings[case].append(answer(live.chat(**body(sum(map(len, timings.values()))))).usage["timing"])
            if case != "alone":
                done = client.batches.cancel(batch.id).request_counts.completed - done
                lines_a_second.append(done / (time.monotonic() - began))
                wait_until(lambda its=batch.id: client.batches.retrieve(its).status == "cancelled", seconds=120)
    for case, each in timings.items():
        medians = {name: float(statistics.median(it[name] for it in each)) for name in each[0]}
        slow = statistics.quantiles([float(it["first_token_ms"]) for it in each], n=20)[-1]
        print(case, json.dumps({**medians, "first_token_ms_p95": round(slow, 1)}))
    print(f"Meanwhile the batch did {statistics.mean(lines_a_second):.1f} lines a second.")


if __name__ == "__main__":
    main()
