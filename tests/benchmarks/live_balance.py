"""How long after a response's last event an open overview page shows its charge, on the real model.

python -m tests.benchmarks.live_balance
"""

import json
import statistics
import subprocess
import tempfile
import time

from playwright.sync_api import sync_playwright

from draftline_billing.money import format_usd, parse_usd
from tests.e2e import visits
from tests.support import programs
from tests.support.calls import Api, answer
from tests.support.commands import embedded_environment, run_json, serving

REQUESTS = 20


def measure(environment, page):
    with serving(environment, command="up", stdout=subprocess.DEVNULL) as up:
        visits.sign_up(page, up.url)
        run_json(environment, "admin", "grant", "developer@example.com", "--credit", 1)
        api = Api(up.url, visits.create_key(page, "Benchmark"))
        visits.open_tab(page, "Overview")
        balance_nanos, delays_ms = parse_usd("1"), []
        for number in range(REQUESTS):  # answers of many lengths end at many points between two polls
            usage = answer(api.chat(model="smollm2-135m", stream=True, max_tokens=number + 1)).usage
            ended = time.perf_counter()
            balance_nanos -= parse_usd(f"{usage['cost']:f}")
            is_shown = "(amount) => document.getElementById('balance').textContent === amount"
            while not page.evaluate(is_shown, format_usd(balance_nanos)):
                time.sleep(0.01)
            delays_ms.append(round(1000 * (time.perf_counter() - ended)))
        up.terminate()
        up.wait()
    return {"median_ms": statistics.median(delays_ms), "slowest_ms": max(delays_ms)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=programs.chromium())
        print(json.dumps(measure(embedded_environment(folder), browser.new_page())))
