import json
from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.accounts import keys
from draftline.usage.models import Receipt
from tests.web.reading import element, elements, text

MEASURED = {"decode_tokens": 50, "decode_ms": 1000, "speculation_mode": "exact", "steps": 20, "accepted": 30}


def chart(page):
    return json.loads(element(page, "throughput")["data-series"])


def test_a_request_shows_with_its_cost_speed_and_acceptance_length(owner):
    owner.give("5")
    owner.spend(**MEASURED)
    page = owner.browser.get("/")
    figures = [text(page, f"figure-{name}") for name in ("balance", "spend", "speed", "acceptance")]
    assert figures == ["$4.9998", "$0.0002", "50.0", "2.50"]
    assert "tiny First key 100 50 50.0 2.50 $0.0002" in text(page, "requests")
    assert text(page, "next-step") == ""


def test_the_chart_has_a_point_only_where_something_ran(owner):
    assert chart(owner.browser.get("/"))["speeds"] == [None] * 15
    owner.give("5")
    owner.spend(**MEASURED)
    page = owner.browser.get("/")
    assert [speed for speed in chart(page)["speeds"] if speed is not None] == [50]
    assert "hidden" in element(page, "throughput")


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
    keys.revoke(owner.key, owner.user)
    assert done() == 1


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
