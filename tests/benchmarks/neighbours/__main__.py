"""A well-behaved organisation beside each kind of nuisance, on one gateway process that may take 1 GiB.

python -m tests.benchmarks.neighbours [--scale 10] [NUISANCE ...]

The neighbour streams, starts short requests, lists the models, and has a worker that sends heartbeats. It fails if a
nuisance makes any of those fail, adds 100 ms to the 99th percentile of the first token or of the gap between chunks,
or adds 300 MB, or if the memory does not come back, or the books are wrong. It also fails if a readiness probe, a new
client's first request or a prompt of 100 kB takes two seconds.
"""

import argparse
import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import uvloop

from tests.benchmarks import history, installation
from tests.benchmarks.neighbours import neighbour, nuisances
from tests.benchmarks.processes import high_water_mb, resident_mb

MOST_ADDED_MS, MOST_ADDED_MB, MOST_KEPT_MB = 100, 300, 40
MOST_OTHER_WAIT_MS = 2000
MEMORY_CAP_BYTES = 1 << 30
QUIET_SECONDS = 5
SECONDS_TO_COME_BACK = 15
EXPORTED_REQUESTS = 20_000
_STRANGERS = """
from draftline.accounts import organisations
from draftline.credit import adjustments
from draftline.fleet.pools import join_tokens, pools
from draftline.keys import api_keys
broke, *funded = (organisations.create(f"Nuisance {n}") for n in range(9))
organisations.set_limits(broke, None, requests_per_minute=1)
for each in funded:
    adjustments.grant(each, 10**14, None, reason="For a test")
print(*(api_keys.create(each, "Key", None)[1] for each in (broke, *funded)))
print(join_tokens.rotate(pools.named("joined"), None, "j" * 32))"""


def set_up(cluster):
    session = cluster.python(history.SET_UP).strip()
    history.fill(cluster, EXPORTED_REQUESTS)
    broke, *funded, join_token = cluster.python(_STRANGERS).split()
    key, gateway = installation.limited_key(cluster, "neighbour"), cluster.gateway()
    psutil.Process(gateway.process.pid).rlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2)
    for model, script in neighbour.SCRIPTS.items():
        cluster.worker(model, **script)
    theirs = cluster.worker(nuisances.MODEL)  # the nuisances' own, since it is the gateway that is measured
    cluster.wait()
    secret = neighbour.join_worker(gateway.url, join_token, theirs.url)
    site = nuisances.Site(int(gateway.url.rpartition(":")[2]), broke, funded, session)
    return gateway, site, lambda until: uvloop.run(neighbour.watch(gateway.url, key, secret, until))


def for_seconds(seconds):
    ends_at = time.monotonic() + seconds
    return lambda: time.monotonic() > ends_at


def beside(name, site, scale, watch, process, helper):
    """The neighbour's figures and the gateway's memory while one nuisance runs."""
    before_mb = resident_mb(process)
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # which resets the high-water mark
    nuisance = helper.submit(nuisances.run, name, site, scale)
    figures = watch(nuisance.done)
    is_late = for_seconds(SECONDS_TO_COME_BACK)
    while resident_mb(process) > before_mb + MOST_KEPT_MB / 2 and not is_late():
        time.sleep(0.2)
    added_mb, kept_mb = high_water_mb(process) - before_mb, resident_mb(process) - before_mb
    return figures | {"added_mb": added_mb, "kept_mb": kept_mb, "its_answers": nuisance.result()}


def missed(figures, quiet):
    for name in ("first_token_ms", "chunk_gap_ms"):
        if figures[name] - quiet[name] >= MOST_ADDED_MS:
            yield f"{name} grew from {quiet[name]} to {figures[name]}"
    for name in neighbour.OTHER_WAITS:
        if figures[f"{name}_ms"] >= MOST_OTHER_WAIT_MS:
            yield f"a {name} took {figures[f'{name}_ms']} ms"
    if figures["failures"]:
        yield f"the neighbour's requests failed: {figures['failures']}"
    if figures["added_mb"] >= MOST_ADDED_MB or figures["kept_mb"] >= MOST_KEPT_MB:
        yield f"memory grew by {figures['added_mb']} MB, and {figures['kept_mb']} MB stayed"
    if 500 in figures["its_answers"]:
        yield "the gateway answered 500"


def measure(cluster, options):
    gateway, site, watch = set_up(cluster)
    process = psutil.Process(gateway.process.pid)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as helper:
        helper.submit(nuisances.warm_up, site).result()
        # The best of three, since a start-up's last stalls would hide a nuisance's.
        quiet = min((watch(for_seconds(QUIET_SECONDS)) for _ in range(3)), key=lambda each: each["first_token_ms"])
        print(json.dumps({"nuisance": None, **quiet, "resident_mb": resident_mb(process)}), flush=True)
        for name in options.nuisances or nuisances.ALL:
            figures = beside(name, site, options.scale, watch, process, helper)
            print(json.dumps({"nuisance": name, **figures}), flush=True)
            yield from (f"{name}: {problem}" for problem in missed(figures, quiet))
    print(json.dumps({"resident_mb": resident_mb(process)}))
    if (audit := cluster.audit()).returncode:
        yield f"the audit failed: {audit.stdout}{audit.stderr}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nuisances", nargs="*", help=f"all, unless some of these: {', '.join(nuisances.ALL)}")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each nuisance's requests")
    options = parser.parse_args()
    if options.scale < 1 or set(options.nuisances) - nuisances.ALL.keys():
        parser.error(f"--scale must be above 0, and the nuisances are {', '.join(nuisances.ALL)}")
    with installation.durable_cluster() as cluster:
        problems = list(measure(cluster, options))
    print(*problems, sep="\n")
    raise SystemExit(bool(problems))
