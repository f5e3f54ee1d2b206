from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.promos import campaigns
from draftline_billing.models import Campaign
from draftline_billing.money import parse_usd
from tests.web.reading import element, text


def redeem(person, code):
    return person.browser.post("/credits/", {"code": code}, follow=True)


@pytest.mark.parametrize("typed", ["LAUNCH-5", "launch-5", "  Launch - 5\t"])
def test_a_code_works_in_any_case_and_with_stray_spaces(owner, typed):
    campaigns.create("LAUNCH-5", None, amount_nanos=parse_usd("5"))
    page = redeem(owner, typed)
    assert "$5.00 was added" in text(page)
    assert text(page, "balance") == "$5.00"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("<b>wrong</b>", "no such promo code"),
        ("mine", "already redeemed"),
        ("theirs", "as many times as it allows"),
        ("old", "expired on"),
        (" ", "Type or paste"),
    ],
)
def test_each_refusal_names_its_cause_and_keeps_what_was_typed(owner, stranger, code, cause):
    campaigns.create("MINE", None, amount_nanos=parse_usd("1"))
    campaigns.create("THEIRS", None, amount_nanos=parse_usd("1"), max_redemptions=1)
    campaigns.create("OLD", None, amount_nanos=parse_usd("1"))
    Campaign.objects.filter(name="OLD").update(ends_at=timezone.now() - timedelta(days=1))
    redeem(owner, "mine")
    redeem(stranger, "theirs")

    page = redeem(owner, code)
    assert cause in text(page, "id_code_error")
    assert element(page, "id_code")["value"] == code
    assert text(page, "balance") == "$1.00"
