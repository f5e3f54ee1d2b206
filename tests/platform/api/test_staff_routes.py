import csv

import pytest
from django.contrib.auth.models import Permission

from draftline_billing.models import Campaign, Grant
from tests.support.people import person

ROUTES = [
    *(("get", route) for route in ("campaigns", "campaigns/1", "campaigns/1/codes", "campaigns/1/codes.csv")),
    *(("get", route) for route in ("codes/A", "grants", "audit-log")),
    *(("post", route) for route in ("campaigns", "grants", "grants/1/revoke", "refunds")),
    *(("patch", route) for route in ("campaigns/1", "codes/A")),
]


@pytest.fixture
def call(staff):
    def call(method, route, body=None, **options):
        return getattr(staff.browser, method)(f"/api/v1/{route}", body, content_type="application/json", **options)

    return call


def error(response):
    return response.status_code, response.json()["error"]["code"]


def test_each_route_needs_both_staff_and_its_permission(client, owner, staff):
    owner.user.user_permissions.set(Permission.objects.all())
    for caller in (client, staff.program, owner.browser, person("support@example.com", is_staff=True).browser):
        for method, route in ROUTES:
            assert error(getattr(caller, method)(f"/api/v1/{route}")) == (403, "permission_denied"), route


def test_a_batch_is_made_downloaded_redeemed_counted_and_switched_off(call, owner, stranger):
    def redeem(someone, code):
        return someone.program.post("/v1/credits/redeem", {"code": code}, "application/json")

    made = call("post", "campaigns", {"code": "conf", "amount": "$5", "batch": 3, "credit_days": 30}).json()["data"]
    route = f"campaigns/{made['id']}"
    rows = list(csv.DictReader(call("get", f"{route}/codes.csv").text.splitlines()))
    first, second, third = (row["code"] for row in rows)
    assert rows[0]["link"] == f"http://testserver/signup?promo={first}"
    page = call("get", f"{route}/codes?limit=2").json()
    assert [row["code"] for row in page["data"]] == [third, second] and page["next"]

    assert redeem(owner, first).json()["data"]["redeemed"]["expires_at"]
    owner.spend()
    assert call("get", "campaigns").json()["data"][0]["results"] == {
        "redeemed": 1,
        "spent": 0.0002,
        "went_on_to_pay": 0,
    }

    call("patch", f"codes/{second.lower()}", {"enabled": False})
    call("patch", route, {"enabled": False})
    assert error(redeem(stranger, third)) == (400, "promo_switched_off")
    call("patch", route, {"enabled": True})
    assert error(redeem(stranger, second)) == (400, "promo_switched_off")
    assert redeem(stranger, third).status_code == 200
    assert len(call("get", "audit-log?action=promo.switched_off").json()["data"]) == 2


def test_a_bad_campaign_names_its_field(call):
    mistakes = {
        "code": ["a/b", "a\0", None],
        "amount": ["1,5", -1, 1e30, 10**40, "NaN", True, [5], 0, "5\0"],
        "name": ["a\0", "x" * 101],
        "batch": [0, 10**30],
        "max_redemptions": [0, 2**31],
        "credit_days": [10**9],
        "starts_at": ["soon", "0001-01-01T00:00:00+23:00", 5],
        "ends_at": ["2001-01-01", "9999-12-31T23:59:59-23:00", "2999-02-30", "2998-01-01", "\0"],
    }
    for field, values in mistakes.items():
        for value in values:
            response = call("post", "campaigns", {"code": "A", "amount": 5, "starts_at": "2999-01-01", field: value})
            assert (response.status_code, response.json()["error"]["param"]) == (400, field), value
    assert not Campaign.objects.exists()


def test_what_is_not_there_is_a_404(call):
    for route in (f"campaigns/{10**30}", f"campaigns/{10**30}/codes", "codes/a%00", "grants?organisation=nobody"):
        assert error(call("get", route)) == (404, "not_found")
    assert error(call("post", f"grants/{10**30}/revoke", {"reason": "Abuse"})) == (404, "not_found")


def test_amounts_are_read_as_typed_or_as_numbers(call, owner):
    for amount in (" $1,000.00 ", 5, 0.1, 1e-7):
        call("post", "grants", {"organisation": owner.user.email, "amount": amount, "reason": "Pilot"})
    assert owner.balance().balance_nanos == 1005_100_000_100


def test_an_idempotency_key_grants_once(call, owner):
    def grant(amount):
        body = {"organisation": owner.organisation.slug, "amount": amount, "reason": "Pilot"}
        return call("post", "grants", body, headers={"idempotency-key": "k" * 500})

    assert grant(5).json() == grant("$5").json()
    assert error(grant(6)) == (409, "idempotency_conflict")
    assert Grant.objects.count() == owner.organisation.events.filter(action="credit.granted").count() == 1


def test_revoking_needs_a_reason_and_is_logged_once(call, staff, owner):
    route = f"grants/{owner.give('5').pk}/revoke"
    assert call("post", route, {"reason": " "}).json()["error"]["param"] == "reason"
    assert call("post", route, {"reason": "Abuse"}).json()["data"]["remaining"] == 0
    assert error(call("post", route, {"reason": "Abuse"})) == (409, "grant_ended")
    [event] = call("get", f"audit-log?action=credit.revoked&organisation={owner.organisation.slug}").json()["data"]
    assert (event["actor"], event["details"]["reason"]) == (staff.user.email, "Abuse")
    assert event["organisation"] == call("get", "grants").json()["data"][0]["organisation"] == owner.organisation.slug


def test_a_request_is_refunded_once_and_its_receipt_says_so(call, owner, stranger):
    owner.give("1")
    receipt, _ = owner.spend(), owner.spend()
    body = {"organisation": owner.organisation.slug, "request": receipt.response_id, "reason": "x" * 200}
    assert error(call("post", "refunds", {**body, "organisation": stranger.organisation.slug})) == (404, "not_found")
    assert call("post", "refunds", body).json()["data"]["amount"] == 0.0002
    assert error(call("post", "refunds", body)) == (409, "already_refunded")
    assert owner.balance().balance_nanos == 999_800_000
    assert owner.program.get("/v1/generation", {"id": receipt.response_id}).json()["data"]["refunded"] == 0.0002
    assert [row["refunded"] for row in owner.browser.get("/api/v1/requests").json()["data"]] == [0, 0.0002]
