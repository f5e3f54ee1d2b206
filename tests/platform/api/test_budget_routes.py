from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from draftline.catalogue import offers
from draftline.keys import api_keys
from draftline.outbox import notices


def patch(person, route, **fields):
    return person.browser.patch(f"/api/v1/{route}", fields, "application/json")


def test_a_key_is_made_with_limits_and_reads_them_with_its_spend(owner):
    offers.offer_model("tiny", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=100)
    limits = {"budget": 0.1, "budget_period": "daily", "expires_at": "2100-01-01T00:00:00Z"}
    asked = {"name": "CI", "allowed_models": ["TINY", "tiny"], **limits}
    created = owner.browser.post("/api/v1/keys", asked, "application/json").json()["data"]
    owner.give("1")
    owner.spend()
    owner.spend(key_id=created["id"])
    key = Client(headers={"x-api-key": created["secret"]}).get("/v1/key").json()["data"]
    assert key.items() >= {**limits, "allowed_models": ["tiny"], "budget_remaining": 0.0998}.items()
    assert key["spent"] == {"daily": 0.0002, "monthly": 0.0002, "total": 0.0002}
    del key["organisation_limits"]
    assert owner.browser.get("/api/v1/keys").json()["data"][0] == key


def test_a_change_keeps_what_it_does_not_name_binds_at_once_and_is_logged(owner):
    route = f"keys/{owner.key.pk}"
    owner.give("1")
    patch(owner, route, budget="5", budget_period="total", expires_at="2100-01-01")
    key = patch(owner, route, budget=1e-7).json()["data"]
    assert (key["budget_period"], key["expires_at"], key["budget_resets_at"]) == ("total", "2100-01-01T00:00:00Z", None)
    assert owner.spend().cost_nanos == 100
    for _ in range(2):
        assert patch(owner, route, budget=None).json()["data"]["budget"] is None
    events = owner.organisation.events.filter(action="key.limits_set").order_by("pk")
    assert [event.details["budget_nanos"] for event in events] == [5 * 10**9, 100, None]


@pytest.mark.parametrize("typed", [1000, 1000.0, "1000", "$1000", " 1,000.00 "])
def test_amounts_are_read_alike(owner, typed):
    assert patch(owner, "limits", monthly_cap=typed).json()["data"]["monthly_cap"] == 1000


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("budget", "1,5", "comma"),
        ("budget", -1, "negative"),
        ("budget", 0, "more than zero"),
        ("budget", 1e30, "more than $1,000,000"),
        ("budget", 10**30, "more than $1,000,000"),
        ("budget", "NaN", "not a number"),
        ("budget", "5\0", "not a number"),
        ("budget", True, "not a number"),
        ("budget_period", "weekly", "not a valid choice"),
        ("budget_usd", 5, "no such field"),
        ("expires_at", "2020-01-01", "already passed"),
        ("expires_at", "9999-12-31T23:59:59Z", "after the year"),
        ("expires_at", "0001-01-01T00:00:00+14:00", "out of range"),
        ("expires_at", "2100-02-30", "wrong format"),
        ("expires_at", 5, "wrong format"),
        ("allowed_models", ["nothing"], "no model named"),
        ("allowed_models", ["a\0"], "list of names"),
        ("allowed_models", "tiny", "list"),
    ],
)
def test_a_bad_limit_names_its_field_and_makes_no_key(owner, field, value, cause):
    response = owner.browser.post("/api/v1/keys", {"name": "CI", field: value}, "application/json")
    assert (response.status_code, response.json()["error"]["param"]) == (400, field)
    assert cause in response.json()["error"]["message"]
    assert owner.organisation.keys.count() == 1


def test_a_strangers_key_a_revoked_key_and_a_lone_period_are_refused(owner, stranger):
    route = f"keys/{owner.key.pk}"
    assert patch(stranger, route, budget=1).status_code == 404
    assert patch(owner, route, budget_period="daily").json()["error"]["param"] == "budget"
    api_keys.revoke(owner.key, owner.user)
    assert "revoked" in patch(owner, route, budget=1).json()["error"]["message"]


def test_the_cap_and_the_threshold_are_set_and_removed_one_by_one(owner, stranger):
    owner.give("1")
    owner.spend()
    patch(owner, "limits", monthly_cap=2, low_balance_threshold="0.50")
    limits = patch(owner, "limits", low_balance_threshold=None).json()["data"]
    assert (
        limits.items() >= {"cap_remaining": 1.9998, "spent_this_month": 0.0002, "low_balance_threshold": None}.items()
    )
    assert stranger.browser.get("/api/v1/limits").json()["data"]["monthly_cap"] is None
    actions = list(owner.organisation.events.order_by("pk").values_list("action", flat=True))
    assert actions[-3:] == ["organisation.cap_set", "organisation.threshold_set", "organisation.threshold_set"]


def test_notices_are_private(owner, stranger):
    notices.queue(owner.organisation, key="news", subject="News", body="Of money.")
    assert [notice["subject"] for notice in owner.browser.get("/api/v1/notices").json()["data"]] == ["News"]
    assert stranger.browser.get("/api/v1/notices").json()["data"] == []


def test_statements_are_paged_by_cursor_and_add_up(owner, stranger, monkeypatch):
    now = timezone.now()
    then = now.replace(day=1) - timedelta(days=40)
    with monkeypatch.context() as earlier:
        earlier.setattr("draftline_billing.ledger.journal.clock", lambda: then)
        owner.give("5")
    owner.spend()
    first = owner.browser.get("/api/v1/statements?limit=2").json()
    last = owner.browser.get(first["next"]).json()
    months = [(each["open"], each["closing_balance"]) for each in first["data"] + last["data"]]
    assert (months, last["next"]) == ([(True, 4.9998), (False, 5), (False, 5)], None)
    assert owner.browser.get(last["previous"]).json() == first
    assert owner.browser.get(f"/api/v1/statements/{then:%Y-%m}").json()["data"]["credits"]["admin"] == 5
    assert owner.browser.get(f"/api/v1/statements/{now:%Y-%m}").json()["data"]["charges"] == -0.0002
    assert stranger.browser.get(f"/api/v1/statements/{then:%Y-%m}").status_code == 404


@pytest.mark.parametrize("month", ["2027-13", "0000-01", "2999-12", "2000-01", "soon", "%00"])
def test_a_month_without_a_statement_is_refused(owner, month):
    assert owner.browser.get(f"/api/v1/statements/{month}").status_code == 404
    assert owner.browser.get(f"/api/v1/statements?cursor={month}").json()["error"]["param"] == "cursor"
