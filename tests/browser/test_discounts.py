from playwright.sync_api import expect

from draftline.fleet.models import Uptime
from draftline_billing.database import utc_today
from tests.e2e.visits import follow
from tests.support.service_tiers import BATCH_ID, DEFERRED, FLEX, LINE


def test_discounts_are_seen_from_the_price_list_to_the_margin(worker, staff, visit, check):
    staff.give("5")
    for facts in ({}, FLEX, LINE | {"client_request_id": "row 1"}):
        staff.spend(**facts, slot_ms=3_000_000)
    deferred = staff.spend(**DEFERRED, client_request_id="row 2")
    Uptime.objects.create(day=utc_today(), pool="main", url="a", slot_seconds=10_000)

    page = visit(staff, "/models/")
    expect(page.locator(".model")).to_contain_text("50% off")
    check(page, "discounted-models")
    page.goto(f"/requests/{deferred.request_id}/")
    check(page, "deferred-receipt")
    follow(page, BATCH_ID)
    expect(page.locator("#log tbody tr")).to_have_count(2)
    check(page, "receipts-of-a-batch")
    page.goto("/statements/")
    check(page, "discounted-statement")
    for name in ("money", "fleet"):
        page.goto(f"/console/{name}/")
        expect(page.locator(".use")).to_contain_text("Live 30.0% Batch 60.0% Idle 10.0%")
        check(page, f"use-in-{name}")
