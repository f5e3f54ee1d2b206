import uuid
from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.accounts.models import AuditEvent
from draftline_billing.payments import charging
from draftline_billing.payments.models import AutoTopUp
from tests.platform.payments.shopping import at_once, session_of
from tests.support.stripe_stand_in.account import DECLINED_LATER, NEEDS_APPROVAL
from tests.web.reading import edit_form, text


def test_it_charges_once_when_the_balance_falls_below_the_threshold(any_shop, settings):
    shop, settings.STRIPE_TAX = any_shop, True
    shop.owner.give("6")
    shop.set_up_auto_top_up()
    shop.spend(1)
    shop.tick()
    assert shop.balance() == "$5.00"
    shop.spend(1)
    at_once(shop.tick, shop.tick, shop.tick)
    assert shop.balance() == "$14.00"
    shop.hear()
    assert shop.balance() == "$14.00"
    assert [intent["amount"] for intent in shop.stripe.all("payment_intent")] == [1100]
    assert "Visa ending in 4242" in text(shop.browser.get("/credits/"), "auto-top-up")


@pytest.mark.parametrize(("ceiling", "charged"), [("1000", 80), ("52", 50)])
def test_an_amount_far_below_the_threshold_is_one_charge(shop, ceiling, charged):
    shop.owner.give("20")
    shop.set_up_auto_top_up(threshold="100", amount="5", monthly_ceiling=ceiling)
    for _ in range(3):
        shop.tick()
    assert [intent["amount"] for intent in shop.stripe.all("payment_intent")] == [charged * 100]
    assert shop.balance() == f"${20 + charged}.00"


def test_it_rests_at_the_ceiling_until_the_next_month(shop):
    shop.set_up_auto_top_up(threshold="50", monthly_ceiling="29.99")
    for _ in range(4):
        shop.tick()
    assert (shop.balance(), shop.mail()) == ("$20.00", ["Auto top-up has reached its ceiling"])
    assert "At its ceiling" in text(shop.browser.get("/credits/"))
    charging.top_up_due_wallets(timezone.now() + timedelta(days=32))
    assert shop.balance() == "$40.00"


@pytest.mark.parametrize(("card", "cause"), [(DECLINED_LATER, "was declined"), (NEEDS_APPROVAL, "approve")])
def test_a_failure_pauses_it_and_tells_the_owner_until_another_card_is_saved(shop, card, cause):
    shop.set_up_auto_top_up(card)
    shop.tick()
    shop.hear()
    assert (shop.mail(), shop.statuses(), shop.state()) == (["Auto top-up is paused"], ["failed"], "paused")
    assert cause in text(shop.browser.get("/credits/auto-top-up/"), "auto-top-up")
    back = shop.stripe.pay(session_of(shop.browser.post("/credits/auto-top-up/card/", {"once": uuid.uuid4()})))
    assert "Your card was saved" in text(shop.browser.get(back, follow=True))
    shop.hear()
    shop.tick()
    assert (shop.balance(), shop.state()) == ("$10.00", "on")


def test_late_news_of_an_earlier_card_does_not_replace_a_later_one(shop):
    earlier = shop.stripe.pay(session_of(shop.agree()), DECLINED_LATER)
    later = shop.stripe.pay(session_of(shop.agree()))
    for back in (later, earlier):
        shop.browser.get(back)
    assert AutoTopUp.objects.get().card == "Visa ending in 4242"


def test_a_card_removed_in_the_portal_pauses_it(shop):
    shop.set_up_auto_top_up()
    shop.stripe.all("payment_method")[0]["customer"] = None
    assert (shop.mail(), shop.statuses(), shop.state()) == (["Auto top-up is paused"], ["failed"], "paused")


@pytest.mark.parametrize("call", ["/payment_intents", "/confirm"])
def test_a_lost_answer_charges_once_even_if_stripe_forgets_its_keys(shop, call):
    shop.set_up_auto_top_up()
    shop.stand_in.lose_answers_to = call
    shop.tick()
    shop.tick()
    assert (shop.statuses(), shop.ledger()) == (["open"], [])
    shop.stand_in.lose_answers_to = None
    shop.stand_in.remembered.clear()
    shop.sweep()
    assert (shop.balance(), len(shop.stripe.all("charge"))) == ("$10.00", 1)


def test_turning_it_off_cancels_an_attempt_that_was_held_up(shop):
    shop.set_up_auto_top_up()
    shop.stand_in.down = True
    shop.tick()
    shop.browser.post("/credits/auto-top-up/off/")
    shop.stand_in.down = False
    shop.sweep()
    assert (shop.mail(), shop.statuses(), shop.stripe.all("charge")) == ([], ["abandoned"], [])


def test_a_dispute_stops_it_and_it_cannot_be_turned_on_until_that_closes(any_shop):
    shop = any_shop
    shop.set_up_auto_top_up()
    shop.tick()
    dispute = shop.stripe.dispute(shop.stripe.all("payment_intent")[0]["id"])
    shop.hear()
    assert (shop.mail(), shop.balance(), shop.state()) == (["Auto top-up has stopped"], "$0.00", "stopped")
    assert "in dispute" in text(shop.agree())
    shop.stripe.move_dispute(dispute, "lost")
    shop.hear()
    shop.agree()
    assert shop.state() == "needs_card"


def test_a_refund_is_not_charged_straight_back(shop):
    shop.set_up_auto_top_up()
    shop.tick()
    shop.stripe.create_refund({"payment_intent": shop.stripe.all("payment_intent")[0]["id"]})
    shop.hear()
    assert (shop.mail(), shop.balance()) == (["Auto top-up is paused"], "$0.00")


def test_it_needs_consent_and_terms_that_make_sense(shop):
    for field, typed, cause in [
        ("consent", "", "Tick the box"),
        ("amount", "1", "smallest top-up"),
        ("threshold", "1,5", "comma"),
        ("threshold", "5000", "at most"),
        ("monthly_ceiling", "9", "allow one top-up"),
    ]:
        assert cause in text(shop.agree(**{field: typed}), f"id_{field}_error")
    assert not AutoTopUp.objects.exists()
    shop.agree()
    assert AuditEvent.objects.get(action="auto_top_up.agreed").details["amount_nanos"] == 10 * 10**9
    shop.tick()
    assert shop.statuses() == []


def test_a_page_that_was_opened_while_it_was_on_does_not_turn_it_on_again(shop, bookkeeper):
    address = "/credits/auto-top-up/"
    shop.set_up_auto_top_up()
    stale = edit_form(bookkeeper.browser.get(address))
    shop.browser.delete("/api/v1/auto-top-up")
    told = bookkeeper.browser.post(address, stale | {"monthly_ceiling": "70", "consent": "on"})
    assert "is now off" in text(told, "id_consent_error") and AutoTopUp.objects.get().state == "off"
    bookkeeper.browser.post(address, edit_form(told))
    assert AutoTopUp.objects.values_list("state", "monthly_ceiling_nanos").get() == ("on", 70 * 10**9)
