import uuid
from datetime import timedelta
from functools import partial

from draftline_billing.payments import checkout, sync
from draftline_billing.payments.models import Payment
from tests.platform.payments.shopping import at_once, post_event, session_of
from tests.support.stripe_stand_in.account import BANK_DEBIT
from tests.web.reading import element, text


def test_a_top_up_is_credited_once(any_shop):
    any_shop.buy("20")
    any_shop.hear()
    any_shop.hear()
    assert any_shop.ledger() == [("grant", "$20.00")]


def test_the_return_page_credits_only_what_was_paid_and_only_its_owner(shop, stranger):
    session_id = session_of(shop.ask_to_buy("20"))
    back = shop.stripe.asked[session_id]["success_url"]
    assert "has not been paid" in text(shop.browser.get(back, follow=True))
    shop.stripe.pay(session_id)
    assert stranger.browser.get(back).status_code == 404
    assert "$20.00 was added" in text(shop.browser.get(back, follow=True))
    assert shop.ledger() == [("grant", "$20.00")]
    assert "$20.00" in text(shop.browser.get("/credits/payments/"))
    assert "$20.00" not in text(stranger.browser.get("/credits/payments/"))


def test_the_return_page_webhooks_and_sweep_can_race(shop):
    back = shop.stripe.asked[shop.buy("20")["id"]]["success_url"]
    webhooks = [partial(post_event, event) for event in shop.stripe.events * 2]
    *answers, _ = at_once(*webhooks, partial(shop.browser.get, back), shop.sweep)
    assert [answer.status_code for answer in answers] == [200, 200, 200, 200, 302]
    assert shop.ledger() == [("grant", "$20.00")]


def test_a_fetch_that_was_overtaken_is_not_applied(shop):
    session = shop.buy("20")
    shop.hear()

    def overtake(path):
        if path == "/v1/disputes":  # the slow fetch has read that there are no refunds
            shop.stand_in.before_answering = lambda path: None
            shop.refund(session, 500)
            at_once(shop.hear)  # which also shows that the slow fetch holds no lock

    shop.stand_in.before_answering = overtake
    sync.reconcile(Payment.objects.get())
    assert shop.ledger() == [("grant", "$20.00"), ("refund", "-$5.00")]


def test_a_double_click_buys_once(shop):
    click = partial(shop.ask_to_buy, "20", uuid.uuid4())
    first, second = map(session_of, at_once(click, click))
    assert first == second
    assert len(shop.stripe.all("checkout.session")) == len(shop.stripe.all("customer")) == 1
    shop.stripe.pay(first)
    shop.hear()
    assert click().url.startswith("/credits/payments/")


def test_a_bank_debit_is_credited_when_it_clears_and_not_if_it_fails(any_shop):
    shop = any_shop
    cleared, bounced = shop.buy("20", BANK_DEBIT), shop.buy("30", BANK_DEBIT)
    shop.stripe.expire(session_of(shop.ask_to_buy("40")))
    shop.hear()
    shop.hear()  # out of order, the first debit's only event comes now
    assert (shop.statuses(), shop.ledger()) == (["processing", "processing", "abandoned"], [])
    shop.stripe.settle_debit(cleared["id"], paid=True)
    shop.stripe.settle_debit(bounced["id"], paid=False)
    shop.hear()
    assert (shop.statuses(), shop.balance()) == (["paid", "failed", "abandoned"], "$20.00")
    assert shop.mail() == ["Your payment failed"]


def test_amounts_are_read_as_people_type_them_and_a_bad_one_is_explained(shop):
    for typed, cents in [("5", 500), ("$5", 500), ("5.00", 500), (" 1,000.00 ", 100_000)]:
        assert shop.stripe.get(session_of(shop.ask_to_buy(typed)))["amount_total"] == cents
    causes = {
        "1,5": "comma",
        "-5": "negative",
        "NaN": "not a number",
        "1e30": "exponent",
        "": "Type an amount",
        "4.99": "smallest top-up is $5.00",
        "1000.01": "largest top-up is $1,000.00",
        "5.001": "whole cents",
    }
    for typed, cause in causes.items():
        assert cause in text(shop.ask_to_buy(typed), "buy_amount_error")
    assert Payment.objects.count() == 4


def test_while_stripe_is_down_pages_say_so_and_nothing_is_lost(shop):
    back = shop.stripe.asked[shop.buy("20")["id"]]["success_url"]
    shop.stand_in.down = True
    once = uuid.uuid4()
    refused = shop.ask_to_buy("30", once)
    assert "cannot reach Stripe" in text(refused)
    assert element(refused, "buy_amount")["value"] == "30"
    assert element(refused, "buy_once")["value"] != str(once)
    assert "cannot reach Stripe" in text(shop.browser.post("/credits/portal/", follow=True))
    assert "will arrive by itself" in text(shop.browser.get(back, follow=True))
    shop.hear()
    shop.sweep()
    assert shop.ledger() == []
    shop.stand_in.down = False
    shop.sweep(timedelta(hours=3))
    assert (shop.balance(), shop.statuses()) == ("$20.00", ["paid", "abandoned"])
    assert [bool(event.processed_at) for event in Payment.objects.earliest("pk").events.all()] == [True, True]


def test_a_customer_deleted_at_stripe_is_made_again(shop):
    shop.ask_to_buy()
    del shop.stripe.objects[shop.stripe.all("customer")[0]["id"]]
    assert "Stripe refused" in text(shop.ask_to_buy())
    assert shop.stripe.get(session_of(shop.ask_to_buy()))["status"] == "open"


def test_checkout_cannot_be_opened_without_end(shop, monkeypatch):
    monkeypatch.setattr(checkout, "ORDERS_AN_HOUR", 2)
    assert ["Try again later" in text(shop.ask_to_buy()) for _ in range(3)] == [False, False, True]


def test_without_keys_the_pages_say_that_buying_is_off(owner):
    for address in ("/credits/", "/credits/buy/", "/credits/auto-top-up/", "/credits/payments/"):
        assert "Buying credit is off" in text(owner.browser.get(address))
    assert "is off" in text(owner.browser.post("/credits/buy/", {"amount": "20", "once": uuid.uuid4()}))
    refused = owner.browser.post("/api/v1/payments", {"amount": 20}, "application/json")
    assert refused.json()["error"]["code"] == post_event({}).json()["error"]["code"] == "payments_off"
    assert not Payment.objects.exists()
