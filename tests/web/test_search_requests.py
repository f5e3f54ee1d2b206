import csv
import io
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from draftline.core import request_ids
from draftline.credit import adjustments
from draftline.keys import api_keys
from draftline.usage.models import Receipt
from tests.support.service_tiers import BATCH_ID, LINE
from tests.web.reading import downloaded, elements, text


@pytest.fixture
def made(owner):
    """Three receipts, oldest first. The first was late on 1 March in UTC, and so on the 2nd in Berlin."""
    owner.give("5")
    other = api_keys.create(owner.organisation, "=1+1", owner.user)[0]
    receipts = [owner.spend(user="@ann\n2"), owner.spend(key_id=other.pk, model="big"), owner.spend(outcome="failed")]
    Receipt.objects.filter(pk=receipts[0].pk).update(settled_at=datetime(2026, 3, 1, 23, 30, tzinfo=UTC))
    return receipts


def listed(page, made):
    links = [each.get("href") for each in elements(page)]
    return [index for index, receipt in enumerate(made) if f"/requests/{receipt.request_id}/" in links]


def test_each_filter_finds_its_requests(owner, made):
    cases = [
        ({}, [0, 1, 2]),
        ({"q": made[1].response_id}, [1]),
        ({"q": f" {made[2].request_id} "}, [2]),
        ({"q": "@ann\n2"}, [0]),
        ({"q": "nobody"}, []),
        ({"key": made[1].key_id}, [1]),
        ({"model": "tiny"}, [0, 2]),
        ({"outcome": "failed"}, [2]),
        ({"outcome": "completed", "key": owner.key.pk}, [0]),
        ({"end": "2026-03-01"}, [0]),
        ({"end": "2026-03-01", "tz": "Europe/Berlin"}, []),
        ({"start": "2026-03-02"}, [1, 2]),
    ]
    assert [(query, listed(owner.browser.get("/requests/", query), made)) for query, _ in cases] == cases


def test_another_tenants_key_or_id_finds_nothing(stranger, made):
    for query in ({"key": made[0].key_id}, {"q": made[0].request_id}):
        assert listed(stranger.browser.get("/requests/", query), made) == []
        assert stranger.browser.get("/api/v1/requests", query).json()["data"] == []


@pytest.mark.parametrize(
    ("query", "field", "message"),
    [
        ({"start": "2026-03-02", "end": "2026-03-01"}, "start", "starts after it ends"),
        ({"start": "0001-01-01"}, "start", "Choose a day from 2020"),
        ({"end": "9999-12-31"}, "end", "Choose a day from 2020"),
        ({"start": "soon"}, "start", "not a date"),
        ({"key": "9" * 30}, "key", "no such key"),
        ({"model": "\x00"}, "model", "not used that model"),
    ],
)
def test_a_bad_filter_gets_a_message_beside_it(owner, query, field, message):
    for address in ("/", "/requests/", "/requests/export.csv"):
        assert message in text(owner.browser.get(address, query), f"filter_{field}_error")


def test_older_pages_keep_the_filters(owner, made, monkeypatch):
    monkeypatch.setattr("draftline_web.common.paging.ROWS_A_PAGE", 1)
    [older] = [each["href"] for each in elements(owner.browser.get("/requests/?model=tiny")) if each["text"] == "Older"]
    assert listed(owner.browser.get(older), made) == [0]


def test_the_csv_is_exact_and_runs_no_formula(owner, made):
    rows = list(csv.DictReader(io.StringIO(downloaded(owner.browser.get("/requests/export.csv")).lstrip("\ufeff"))))
    assert [(row["key_name"], row["user"], row["cost"]) for row in rows] == [
        ("First key", "", "0.0"),
        ("'=1+1", "", "0.0002"),
        ("First key", "'@ann\n2", "0.0002"),
    ]


@pytest.mark.parametrize("address", ["/requests/export.json", "/api/v1/requests.json"])
def test_the_json_has_what_the_filters_match(owner, made, address):
    [row] = json.loads(downloaded(owner.browser.get(address, {"model": "big"})), parse_float=Decimal)
    assert (row["key_name"], row["cost"], row["output_price"]) == ("=1+1", Decimal("0.0002"), 2)
    assert json.loads(downloaded(owner.browser.get(address, {"q": "nobody"}))) == []


def test_a_receipt_shows_the_sum_and_the_grants_that_paid(owner, staff):
    adjustments.grant(owner.organisation, 50_000, None, reason="A trial")
    owner.give("5")
    timed = {"queue_ms": 12, "first_token_ms": 112, "decode_ms": 1500, "decode_tokens": 49}
    drafts = {"speculation_mode": "exact", "drafter": "main:v2", "steps": 20, "drafted": 90, "accepted": 30}
    receipt = owner.spend(cached_tokens=40, cached_input_price_nanos=10**8, sampling={"top_p": 0.9}, **timed, **drafts)
    adjustments.refund(receipt, staff.user, reason="Sorry")
    page = owner.browser.get(f"/requests/{receipt.response_id}/")
    assert (
        "Input 60 x $1.00 = $0.00006 Cached input 40 x $0.10 = $0.000004 Output 50 x $2.00 = $0.0001 "
        "Charged $0.000164 Paid from A trial $0.00005 Paid from For a test $0.000114"
    ) in text(page, "cost").replace("\N{MULTIPLICATION SIGN}", "x")
    assert text(page, "speed") == (
        "Speed In the queue 12 ms Reading the prompt 100 ms First token after 112 ms "
        "Decoding 1.50 s, at 32.7 tokens a second Acceptance length 2.50 tokens a pass "
        "Drafts accepted 30 of 90, in 20 passes Drafter main:v2"
    )
    assert "top_p 0.9" in text(page, "sampling") and "refunded" in text(page, "refunded")


@pytest.mark.parametrize(
    ("facts", "why"),
    [
        ({"outcome": "failed", "error_code": "worker_failed"}, "a worker broke off"),
        ({"outcome": "refused", "error_code": "context_length_exceeded"}, "refused (context_length_exceeded)"),
        ({"outcome": "hung_up", "prompt_tokens": 0, "completion_tokens": 0}, "left before a worker had begun"),
        ({"input_price_nanos": 0, "output_price_nanos": 0}, "less than a billionth"),
    ],
)
def test_a_free_request_says_why(owner, facts, why):
    owner.give("5")
    assert why in text(owner.browser.get(f"/requests/{owner.spend(**facts).request_id}/"), "why-free")


def test_on_sqlite_a_search_reads_an_index_in_order(owner, made):
    if connection.vendor != "sqlite":
        pytest.skip("PostgreSQL's plans depend on its statistics, and the benchmark times them")
    owner.spend(**LINE)
    for query, index in {
        "": "receipt_by_organisation",
        f"key={owner.key.pk}": "receipt_by_key",
        f"key={owner.key.pk}&outcome=failed": "receipt_by_outcome",
        "model=big": "receipt_by_model_id",
        "q=ann": "receipt_by_user",
        "outcome=refused": "receipt_by_outcome",
        "start=2026-03-02": "receipt_by_organisation",
        "service_tier=batch": "receipt_by_tier",
        f"batch_id={BATCH_ID}": "receipt_by_batch",
    }.items():
        with CaptureQueriesContext(connection) as queries:
            owner.browser.get(f"/requests/?{query}")
        [search] = [each["sql"] for each in queries if each["sql"].endswith("LIMIT 26")]
        plan = str(connection.cursor().execute(f"EXPLAIN QUERY PLAN {search}").fetchall())
        assert index in plan and "B-TREE" not in plan, query


def test_a_filter_is_applied_or_refused(owner):
    owner.give("5")
    tagged, _ = owner.spend(tag="search"), owner.spend()
    [row] = json.loads(downloaded(owner.browser.get("/requests/export.json?tag=search")))
    [listed] = owner.browser.get("/api/v1/requests?tag=search").json()["data"]
    assert row["request_id"] == listed["request_id"] == tagged.request_id
    for page in ("/?tag=search", "/spend/?tag=search", "/requests/?drafter=a", "/requests/export.csv?drafter=a"):
        assert "This page cannot filter by" in text(owner.browser.get(page))
    assert owner.browser.get("/api/v1/usage?tag=search").json()["error"]["param"] == "tag"


@pytest.mark.parametrize("when", ["start=2026-03-01&end=2026-03-02", "range=hour"])
def test_the_overview_passes_its_filters_and_zone_on_to_the_log(owner, when):
    owner.give("5")
    owner.spend()
    query = f"key={owner.key.pk}&model=tiny&tz=Asia%2FTokyo&{when}"
    [link] = [
        each
        for each in elements(owner.browser.get(f"/?{query}"))
        if each["tag"] == "a" and each["text"] == "All requests"
    ]
    assert link["href"] == f"/requests/?{query}"


def test_the_log_and_its_export_apply_a_preset_range(owner):
    owner.give("5")
    earlier, recent = owner.spend(), owner.spend()
    Receipt.objects.filter(request_id=earlier.request_id).update(settled_at=datetime.now(UTC) - timedelta(hours=2))
    page = owner.browser.get("/requests/?range=hour").text
    assert recent.request_id in page and earlier.request_id not in page
    [row] = json.loads(downloaded(owner.browser.get("/requests/export.json?range=hour")))
    assert row["request_id"] == recent.request_id


def test_a_clients_own_id_finds_the_receipt_that_shows_it(owner):
    owner.give("5")
    made = [owner.spend(client_request_id="<job-7>"), owner.spend()]
    assert listed(owner.browser.get("/requests/", {"q": "<job-7>"}), made) == [0]
    with_one, without = (text(owner.browser.get(f"/requests/{each.request_id}/")) for each in made)
    assert "Your request id <job-7>" in with_one and "Your request id" not in without


@pytest.mark.parametrize("address", ["/requests/?outcome=completed&q={}", "/requests/{}/"])
def test_a_stored_responses_secret_is_dropped_from_the_address_before_any_page_is_made(client, owner, made, address):
    its_id = request_ids.ResponseId(made[0].request_id, request_ids.new_secret())
    plain = address.format(its_id._replace(secret="").with_prefix("resp_"))
    for browser in (client, owner.browser):
        assert browser.get(address.format(its_id.with_prefix("resp_"))).url == plain
    assert made[0].request_id in owner.browser.get(plain).text
