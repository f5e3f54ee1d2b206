"""Each page's time with 100 thousand and with 1 million requests in one organisation, on PostgreSQL.

python -m tests.benchmarks.pages

Two installations take turns. A time is the median of seven, from sending a request on loopback to its last byte.
It fails if a page takes 200 ms or over twice its time at the smaller size, or if an export grows the server by a tenth.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

import psutil
import requests

from tests.benchmarks import history
from tests.support import programs
from tests.support.cluster import Cluster
from tests.support.stores import Postgres, Redis

MOST_MS, MOST_GROWTH, MOST_MEMORY_GROWTH = 200, 2, 1.1
ROUNDS = 7
POLLS = 2000
A_REQUEST = f"req_{1234:032x}"
LONG_AGO = f"{datetime.now(UTC) - timedelta(days=history.DAYS - 2):%Y-%m-%d}"
PAGES = f"""
    / /?range=hour /?range=day /?range=month /?range=month&tz=America/Los_Angeles /?range=quarter&tz=Asia/Kolkata
    /?range=month&key=2&model=model-1&tz=Europe/Berlin /live/?page=overview&range=day
    /requests/ /requests/?before=5000 /requests/?q={A_REQUEST} /requests/?q=user-7 /requests/?q=nobody
    /requests/?outcome=failed /requests/?outcome=refused /requests/?key=2&model=model-1 /requests/?key=6
    /requests/?key=1&model=model-1 /requests/?end={LONG_AGO} /requests/{A_REQUEST}/
    /credits/ /credits/?no_charges /credits/payments/ /credits/auto-top-up/ /statements/ /keys/ /keys/1/ /limits/
    /team/ /team/audit-log/ /privacy/ /playground/ /models/ /quickstart/ /reference/ /status/
    /console/fleet/ /console/fleet/pools/1/ /console/models/ /console/organisations/ /console/organisations/1/
    /console/campaigns/ /console/campaigns/1/ /console/money/
    /spend/ /spend/?by=user /spend/?by=tag /keys/tokens/ /console/site/ /console/campaigns/clusters/
    /admin/usage/receipt/ /admin/usage/receipt/?q={A_REQUEST} /admin/billing/ledgerentry/?wallet__id__exact=1
""".split()


class Site:
    def __init__(self, stack, postgres, redis, size):
        self.cluster = Cluster(stack.enter_context(tempfile.TemporaryDirectory()), postgres, redis)
        stack.callback(self.cluster.close)
        self.session = requests.Session()
        self.session.cookies["draftline_session"] = self.cluster.python(history.SET_UP).strip()
        history.fill(self.cluster, size)
        self.cluster.sql("CHECKPOINT")
        self.gateway = self.cluster.gateway()
        self.gateway.wait()
        self.process = psutil.Process(self.gateway.process.pid)

    def milliseconds(self, page):
        self.cluster.sql("DELETE FROM draftline_cache")  # so that nothing is timed from a cache
        started = time.perf_counter()
        response = self.session.get(self.gateway.url + page, allow_redirects=False)
        assert response.status_code == 200 and "field-error" not in response.text, page
        return 1000 * (time.perf_counter() - started)

    def export(self, size):
        before = most = self.process.memory_info().rss
        started, first, lines = time.perf_counter(), None, 0
        for piece in self.session.get(f"{self.gateway.url}/requests/export.csv", stream=True).iter_content(1 << 20):
            first, lines = first or time.perf_counter() - started, lines + piece.count(b"\n")
            most = max(most, self.process.memory_info().rss)
        assert lines == size + 1
        seconds = {"first_byte_seconds": round(first, 2), "seconds": round(time.perf_counter() - started)}
        return seconds | {"mb_before": before // 10**6, "most_mb": most // 10**6}

    def poll_cpu_ms(self):
        """The server's CPU time for one poll of an idle tab."""
        page = _LiveForm(self.session.get(f"{self.gateway.url}/team/").text)
        before = sum(self.process.cpu_times()[:2])
        for _ in range(POLLS):
            assert self.session.get(f"{self.gateway.url}/live/pulse", params=page.query).text == "same"
        return round(1000 * (sum(self.process.cpu_times()[:2]) - before) / POLLS, 2)


class _LiveForm(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.query = {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        if name := {"live": "ticket", "seen": "seen"}.get((found := dict(attributes)).get("id")):
            self.query[name] = found.get("data-ticket") or found["value"]


def measure(sites):
    times = {}
    for page in PAGES:
        rounds = [[site.milliseconds(page) for site in sites.values()] for _ in range(ROUNDS)]
        times[page] = [round(statistics.median(each)) for each in zip(*rounds, strict=True)]
        print(page, *times[page], file=sys.stderr)
    exports = {size: site.export(size) for size, site in sites.items()}
    missed = [page for page, (few, many) in times.items() if many >= MOST_MS or many > MOST_GROWTH * few]
    missed += [f"export {n}" for n, each in exports.items() if each["most_mb"] > MOST_MEMORY_GROWTH * each["mb_before"]]
    return {"ms": times, "exports": exports, "poll_cpu_ms": sites[max(sites)].poll_cpu_ms(), "missed": missed}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--pause", action="store_true", help="wait for Enter before the timed part")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(closing(Postgres(programs.postgres_folder())))
        redis = stack.enter_context(closing(Redis(programs.redis_server())))
        sites = {size: Site(stack, postgres, redis, size) for size in options.sizes}
        if options.pause:
            input("Filled. Press Enter. ")
        report = measure(sites)
    print(json.dumps(report))
    sys.exit(bool(report["missed"]))
