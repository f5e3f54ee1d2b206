import csv
import io
from datetime import timedelta

import pytest
from django.core.cache import cache
from django.utils import timezone
from prometheus_client import REGISTRY

from draftline.batches.models import Batch
from draftline.reports import status
from draftline.usage import audit, receipts, rollups
from draftline.usage.models import Receipt, Retention
from tests.support.service_tiers import BATCH_ID, DEFERRED, FLEX, LINE
from tests.web.reading import downloaded, element, text

pytestmark = pytest.mark.postgres

OTHER_BATCH = f"batch_{'cd' * 16}"
AN_HOUR = {"queue_ms": 3_600_000, "first_token_ms": 3_600_000, "decode_ms": 1000, "decode_tokens": 1}


@pytest.fixture(autouse=True)
def _credit(owner):
    owner.give("1")


def test_a_deferred_line_is_free_and_is_no_request_and_no_error(owner):
    deferred = owner.spend(**DEFERRED, tag="nightly")
    assert (deferred.cost_nanos, deferred.written_off_nanos) == (0, 100_000)
    rollups.roll_up()  # with nothing else
    owner.spend(**DEFERRED, tag="nightly")
    owner.spend(**LINE, tag="nightly")
    for _ in range(2):
        usage = owner.browser.get("/api/v1/usage?group_by=tag").json()["data"]
        for sums in (usage["total"], *usage["groups"]):
            assert (sums["requests"], sums.get("errors", 0), sums["prompt_tokens"], sums["cost"]) == (1, 0, 100, 0.0001)
        assert audit.check_books().faults == []
        rollups.roll_up()


def test_the_wait_of_a_batch_line_is_in_no_latency_and_deferring_lowers_no_availability(owner):
    owner.spend(**FLEX, first_token_ms=128)
    for facts in (LINE, LINE, DEFERRED):
        owner.spend(**facts | AN_HOUR)
    for _ in range(2):
        total = owner.browser.get("/api/v1/usage").json()["data"]["total"]
        assert total["median_first_token_ms"] == total["slow_first_token_ms"] == 128
        assert total["median_tokens_per_second"] is None
        rollups.roll_up()
    owner.spend(outcome="failed")
    rollups.roll_up()
    cache.clear()
    [history] = status.histories().values()
    assert (history.first_token_ms, history.served_share) == (128, 0.75)


def test_metrics_tell_tiers_apart_and_leave_out_deferred_lines_and_their_waits(owner):
    def sample(name, **labels):
        return REGISTRY.get_sample_value(f"draftline_{name}", {"model": "tiny", "pool": "measured", **labels})

    for facts in ({"queue_ms": 250, "first_token_ms": 500}, LINE | AN_HOUR, DEFERRED | AN_HOUR):
        receipts.add_to_metrics(owner.spend(**facts, pool="measured", slot_ms=1500))
    assert [sample("requests_total", outcome=each) for each in ("completed", "deferred")] == [2, None]
    assert sample("tokens_total", kind="prompt") == 200
    assert (sample("queue_seconds_sum"), sample("first_token_seconds_sum")) == (0.25, 0.5)
    assert sample("tokens_per_second_count") is None
    assert sample("tier_receipts_total", service_tier="batch", outcome="deferred") == 1
    assert sample("tier_charged_usd_total", service_tier="batch") == sample("written_off_usd_total") == 0.0001
    assert [sample("tier_slot_seconds_total", service_tier=each) for each in ("default", "batch")] == [1.5, 3]


def test_a_receipt_names_its_tier_discount_and_batch_everywhere(owner):
    made = [owner.spend(**facts) for facts in ({}, FLEX, LINE | {"client_request_id": "row 1"})]
    names = ["service_tier", "discount_percent", "batch_id"]
    fetched = [owner.program.get("/v1/generation", {"id": each.request_id}).json()["data"] for each in made]
    assert [[each[name] for name in names] for each in fetched] == [
        ["default", 0, None],
        ["flex", 50, None],
        ["batch", 50, BATCH_ID],
    ]
    assert owner.browser.get("/api/v1/requests").json()["data"] == fetched[::-1]
    heading, newest, *_ = csv.reader(io.StringIO(downloaded(owner.browser.get("/api/v1/requests.csv"))))
    assert (heading[-5:-1], newest[-5:-1]) == (["client_request_id", *names], ["row 1", "batch", "50", BATCH_ID])
    page = owner.browser.get(f"/requests/{made[2].request_id}/")
    assert "with 50% off" in text(page, "cost") and f"Service tier Batch Batch {BATCH_ID}" in text(page, "about")


def test_the_page_of_a_deferred_line_says_what_that_means(owner):
    page = owner.browser.get(f"/requests/{owner.spend(**DEFERRED).request_id}/")
    assert "gave way to a live request. That is not an error: it runs again" in text(page, "why-free")


def test_receipts_are_found_by_tier_and_by_batch(owner, stranger):
    stranger.give("1")
    stranger.spend(**LINE)
    every = ({}, LINE | {"client_request_id": "batch_7"}, FLEX, LINE | {"batch_id": OTHER_BATCH}, DEFERRED)
    ids = [owner.spend(**facts).request_id for facts in every]
    for query, wanted in {
        "service_tier=default": [0],
        "service_tier=flex": [2],
        f"service_tier=batch&key={owner.key.pk}": [4, 3, 1],
        f"batch_id={BATCH_ID}": [4, 1],
        f"q={BATCH_ID}": [4, 1],
        f"batch_id={BATCH_ID}&outcome=deferred": [4],
        f"batch_id={BATCH_ID}&q=batch_7": [1],
        "batch_id=batch_unknown": [],
    }.items():
        listed = owner.browser.get(f"/api/v1/requests?{query}").json()["data"]
        assert [ids.index(each["request_id"]) for each in listed] == wanted, query
        page = owner.browser.get(f"/requests/?{query}").text
        assert [index for index in range(5) if ids[index] in page] == wanted[::-1], query
    assert owner.browser.get("/api/v1/requests?service_tier=gold").json()["error"]["param"] == "service_tier"
    assert element(owner.browser.get(f"/requests/?batch_id={BATCH_ID}"), "filter_batch_id")["value"] == BATCH_ID
    assert "cannot filter by service_tier" in text(owner.browser.get("/?service_tier=flex"))


def test_the_audit_compares_each_ended_batch_with_its_receipts(owner):
    def faults(**changes):
        Batch.objects.filter(public_id=BATCH_ID).update(**{"completed": 2, "cost_nanos": 200_000} | changes)
        return audit.check_books().faults

    now = timezone.now()
    shared = {"organisation": owner.organisation, "key": owner.key, "results_life": timedelta(1)}
    for public_id in (BATCH_ID, OTHER_BATCH):  # the second had no line
        Batch.objects.create(public_id=public_id, created_at=now, expires_at=now, ended_at=now, **shared)
    for facts in (LINE, DEFERRED, LINE | {"outcome": "failed"}, LINE, FLEX):
        owner.spend(**facts)
    assert faults() == []
    assert faults(completed=1) == [
        f"{owner.organisation.slug}: the completed lines of {BATCH_ID} are 1 for $0.0002, "
        "but their receipts are 2 for $0.0002"
    ]
    assert len(faults(cost_nanos=200_001)) == 1
    Receipt.objects.update(batch_id="")
    assert faults()[0].endswith("their receipts are 0 for $0.00")
    assert faults(ended_at=None) == []
    Retention.objects.create(kept_from=now - timedelta(1))
    assert faults(ended_at=now, created_at=now - timedelta(2)) == []
