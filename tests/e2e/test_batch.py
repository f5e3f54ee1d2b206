"""A batch on the real model, through the `openai` SDK, beside the same requests made live."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest

from tests.e2e.running import Site
from tests.support import batches
from tests.support.calls import Api, answer
from tests.support.waiting import wait_until

LINES = 200
THINGS = ("cat", "river", "violin", "planet", "teacher", "bridge", "storm", "garden", "clock", "island")

pytestmark = [pytest.mark.model, pytest.mark.timeout(1200)]


def body(number):
    said = f"Tell me {number // len(THINGS) + 2} facts about a {THINGS[number % len(THINGS)]}."
    return {
        "model": "smollm2-135m",
        "messages": [{"role": "user", "content": said}],
        "temperature": 0,
        "max_tokens": 8,
    }


def test_greedy_lines_get_what_live_requests_do_at_half_the_cost(python, environment, tmp_path, migrated):
    with closing(Site(python, environment, tmp_path)) as site:
        site.start()
        api = Api(site.url, site.new_key("Batches"))
        client = api.sdk()
        batch = batches.submit(client, [batches.line(str(number), **body(number)) for number in range(LINES)])
        wait_until(lambda: client.batches.retrieve(batch.id).status in batches.ENDINGS, "the batch", 600)
        batch = client.batches.retrieve(batch.id)
        batched = [each["response"]["body"] for each in batches.results(client, batch.output_file_id)]
        with ThreadPoolExecutor(8) as threads:
            live = list(threads.map(lambda number: answer(api.chat(**body(number))), range(LINES)))

        assert [each["choices"][0]["message"]["content"] for each in batched] == [each.text for each in live]
        assert len({each.text for each in live}) > LINES / 10
        assert [2 * each["usage"]["cost"] for each in batched] == [each.usage["cost"] for each in live]
        assert api.balance() == 1 - 3 * Decimal(str(batch.usage.cost))
        site.draftline("audit")
        assert site.press_ctrl_c() == 0 and "Traceback" not in site.output
