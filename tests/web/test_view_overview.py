import json
from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.keys import api_keys
from draftline.usage.models import Receipt
from draftline_billing.models import Grant
from tests.web.reading import element, elements, text

MEASURED = {"decode_tokens": 50, "decode_ms": 1000, "speculation_mode": "exact", "steps": 20, "accepted": 30}


def chart(page):
    return json.loads(element(page, "series")["data-series"])


def test_a_request_shows_with_its_cost_speed_and_acceptance_length(owner):
    owner.give("5")
    owner.spend(**MEASURED)
    page = owner.browser.get("/")
    figures = [text(page, f"figure-{name}") for name in ("balance", "spend", "speed", "acceptance")]
    assert figures == ["$4.9998", "$0.0002", "49", "2.50"]  # the median is known to 5%
    assert "tiny First key 100 50 50.0 2.50 $0.0002" in text(page, "requests")
    assert text(page, "next-step") == ""


def test_speed_is_shown_for_each_key_model_and_drafter(owner):
    owner.give("5")
    owner.spend(**MEASURED, drafter="main:v1")
    owner.spend(key_id=api_keys.create(owner.organisation, "Tickets", owner.user)[0].pk)
    assert "First key tiny main:v1 50 50.0 2.50 Tickets tiny None 50" in text(owner.browser.get("/"), "speeds")


def test_the_chart_has_a_point_only_where_something_ran(owner):
    assert chart(owner.browser.get("/"))["charts"]["speed"]["Median"] == [None] * 15
    owner.give("5")
    owner.spend(**MEASURED)
    page = owner.browser.get("/")
    assert [speed for speed in chart(page)["charts"]["speed"]["Median"] if speed] == [pytest.approx(50, 0.05)]


@pytest.mark.parametrize(("hours_ago", "period"), [(0, "minute"), (3, "hour"), (72, "day"), (2000, "day")])
@pytest.mark.parametrize("query", ["", "?range=nonsense"])
def test_it_opens_on_the_shortest_range_that_has_a_request(owner, hours_ago, period, query):
    owner.give("5")
    owner.spend()
    Receipt.objects.update(settled_at=timezone.now() - timedelta(hours=hours_ago))
    assert chart(owner.browser.get(f"/{query}"))["period"] == period


def test_a_range_can_be_chosen(owner):
    assert len(chart(owner.browser.get("/?range=month"))["times"]) == 30


def test_first_steps_tick_themselves(owner):
    def done():
        return sum(each.get("class") == "done" for each in elements(owner.browser.get("/")))

    assert done() == 1
    owner.give("5")
    assert done() == 2
    api_keys.revoke(owner.key, owner.user)
    assert done() == 1
    api_keys.new_playground_token(owner.member)
    owner.spend(key_id=owner.organisation.keys.get(is_playground=True).pk)
    assert done() == 2


def test_a_failed_request_shows_as_free(owner):
    owner.give("5")
    owner.spend(outcome="failed")
    requests = text(owner.browser.get("/"), "requests")
    assert "Failed" in requests and requests.endswith("Free")


def test_spent_credit_is_pointed_out(owner):
    owner.give("0.0002")
    owner.spend()
    assert "Your credit has run out" in text(owner.browser.get("/"), "next-step")


def test_a_stranger_sees_none_of_it(owner, stranger):
    owner.give("5")
    owner.spend(**MEASURED)
    page = stranger.browser.get("/")
    assert text(page, "balance") == text(page, "figure-spend") == "$0.00"
    assert "No requests yet" in text(page, "requests")


def test_the_slowest_tenth_is_shown_beside_the_median(owner):
    owner.give("5")
    for slowness in [1] * 8 + [4] * 2:
        owner.spend(decode_tokens=64, decode_ms=1000 * slowness, first_token_ms=128 * slowness)
    page = owner.browser.get("/")
    assert text(page, "headline-speed") == "64 median; slowest tenth 16"
    assert text(page, "headline-first-token") == "128 ms median; slowest tenth 512 ms"


def test_filters_narrow_the_charts_but_not_the_wallet(owner):
    owner.give("5")
    owner.spend()
    owner.spend(key_id=api_keys.create(owner.organisation, "Other", owner.user)[0].pk, model="big", completion_tokens=0)
    for query, spend in (({"key": owner.key.pk}, "$0.0002"), ({"model": "big"}, "$0.0001"), ({}, "$0.0003")):
        page = owner.browser.get("/", query)
        assert (text(page, "figure-spend"), text(page, "figure-today")) == (spend, "$0.0003")


@pytest.mark.parametrize(("zone", "spent"), [("UTC", [2, 0, 0]), ("Asia%2FKolkata", [0, 2, 0]), ("../x", [2, 0, 0])])
def test_days_are_those_of_the_viewers_zone(owner, zone, spent):
    owner.give("5")
    owner.spend(prompt_tokens=0, completion_tokens=10**6)
    Receipt.objects.update(settled_at="2026-03-01T18:40Z")
    owner.browser.cookies["tz"] = zone
    assert chart(owner.browser.get("/?start=2026-03-01&end=2026-03-03"))["charts"]["spend"]["Spend"] == spent


def test_one_day_is_shown_by_the_hour_and_too_many_are_refused(owner):
    assert len(chart(owner.browser.get("/?start=2026-03-08&end=2026-03-08&tz=America/New_York"))["times"]) == 23
    assert "at most 366 days" in text(owner.browser.get("/?start=2021-01-01"), "filter_start_error")


def test_days_left_follow_the_rate_and_credit_that_expires_first(owner):
    owner.give("21")
    assert text(owner.browser.get("/"), "figure-days-left") == "\N{EN DASH}"
    owner.spend(prompt_tokens=10**6, completion_tokens=0)
    assert text(owner.browser.get("/"), "figure-days-left") == "20"
    Grant.objects.update(expires_at=timezone.now() + timedelta(days=3))
    assert text(owner.browser.get("/"), "figure-days-left") == "3.0"
