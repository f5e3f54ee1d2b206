"""`draftline verify` once for each kind of host, against a real worker on loopback.

python -m tests.benchmarks.verify_live [CASE ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import requests

from draftline_inference.core.defaults import DEFAULT_MODEL
from tests.benchmarks.verify_proxy import hiding, proxy, unchanged, without
from tests.support.commands import embedded_environment, free_port, run, running

CASES = {
    "honest": (unchanged, {}),
    "drafter off": (unchanged, {"speculation": {"mode": "off"}}),
    "no logprobs": (without("logprobs"), {}),
    "relaxed, top 3": (unchanged, {"speculation": {"mode": "relaxed", "top_k": 3}}),
    "top-p 0.9": (hiding(top_p=0.9), {}),
    "top-k 20": (hiding(top_k=20), {}),
    "temperature 0.85": (hiding(temperature=0.85), {}),
    "temperature 1.15": (hiding(temperature=1.15), {}),
}


def wait_until_serving(worker, url):
    while worker.poll() is None:
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/health")
        time.sleep(0.2)
    sys.exit("The worker did not start.")


def check(environment, worker_url, case):
    (tamper, extra), started = CASES[case], time.perf_counter()
    with proxy(worker_url, tamper) as url:
        names = "--model", "smollm2-135m", "--reference", DEFAULT_MODEL
        result = run(environment, "verify", "--url", url, *names, "--extra", json.dumps(extra), "--json")
    report = json.loads(result.stdout) if result.stdout else {"error": result.stderr}
    return {"case": case, "status": result.returncode, "seconds": round(time.perf_counter() - started)} | report


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        environment, port = embedded_environment(folder), free_port()
        with running(environment, "worker", "--port", port, stdout=subprocess.DEVNULL) as worker:
            wait_until_serving(worker, url := f"http://127.0.0.1:{port}")
            for case in sys.argv[1:] or CASES:
                print(json.dumps(check(environment, url, case)), flush=True)
