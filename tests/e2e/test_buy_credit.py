import json
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.e2e import visits
from tests.support.stripe_stand_in.account import GOOD_CARD
from tests.support.stripe_stand_in.server import StandIn, signature


def pay(page):
    page.get_by_label("Card number").fill(GOOD_CARD)
    page.get_by_role("button", name="Pay").click()


@pytest.mark.usefixtures("migrated")
def test_buying_credit_auto_top_up_and_a_refund(site, new_page, complaints):
    with closing(StandIn()) as stripe:
        site.environment.update(stripe.variables())
        site.start("--no-worker")
        page = new_page()
        visits.sign_up(page, site.url)
        visits.open_tab(page, "Credits")
        page.get_by_label("Amount in US dollars").fill("$20")
        page.get_by_role("button", name="Buy").click()
        pay(page)
        expect(page.get_by_text("$20.00 was added to your balance")).to_be_visible()

        page.get_by_role("link", name="Auto top-up").click()
        page.get_by_label("When the balance is below").fill("25")
        page.get_by_label("Buy this much credit").fill("10")
        page.get_by_label("in one month").fill("50")
        page.get_by_label("Charge my saved card").check()
        page.get_by_role("button", name="Continue to save a card").click()
        pay(page)
        expect(page.locator("#balance")).to_have_text("$30.00")  # by the background jobs, on the open page

        stripe.account.create_refund({"payment_intent": stripe.account.all("payment_intent")[0]["id"], "amount": 300})
        body = json.dumps(stripe.account.events[-1]).encode()
        webhook = f"{site.url}/api/v1/stripe/webhook"
        answer = page.request.post(webhook, data=body, headers={"stripe-signature": signature(body)})
        assert answer.json() == {"data": {"ignored": False}}
        expect(page.locator("#balance")).to_have_text("$27.00")
        site.draftline("audit")
    assert complaints == stripe.malformed == []
