import re
from datetime import timedelta

import pytest
from django.utils import timezone

from tests.web.reading import elements, text


def test_grants_are_in_spending_order(owner):
    owner.give("1")
    owner.give("2", expires_at=timezone.now() + timedelta(days=9))
    owner.give("3", expires_at=timezone.now() + timedelta(days=1))
    owner.spend()
    amounts = re.findall(r"\$[\d.]+", text(owner.browser.get("/credits/"), "grants"))
    assert amounts == ["$3.00", "$2.9998", "$2.00", "$2.00", "$1.00", "$1.00"]


def test_paging_the_ledger_shows_each_entry_once_while_new_ones_arrive(owner):
    for dollars in range(1, 31):
        owner.give(str(dollars))
    newest = owner.browser.get("/credits/")
    owner.give("99")
    [link] = [each["href"] for each in elements(newest) if each["tag"] == "a" and each["text"] == "Older"]
    older = owner.browser.get(link)
    shown = re.findall(r"\+\$(\d+)", text(newest, "ledger") + text(older, "ledger"))
    assert shown == [str(dollars) for dollars in range(30, 0, -1)]
    assert "Older" not in text(older, "ledger")


@pytest.mark.parametrize("before", ["", "x", "-1", "²", "9" * 5000])
def test_a_nonsense_page_is_the_newest(owner, before):
    owner.give("5")
    assert "+$5.00" in text(owner.browser.get("/credits/", {"before": before}), "ledger")


def test_a_stranger_sees_none_of_it(owner, stranger):
    owner.give("5")
    assert "$5.00" not in text(stranger.browser.get("/credits/"))
