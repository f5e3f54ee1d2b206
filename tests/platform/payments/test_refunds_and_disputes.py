from datetime import timedelta

import pytest

from draftline_billing.payments.models import Payment
from tests.support.stripe_stand_in.account import DISPUTED_CARD
from tests.web.reading import text


def test_refunds_take_credit_in_proportion_to_tax_and_a_failed_one_gives_it_back(any_shop, settings):
    shop = any_shop
    settings.STRIPE_TAX = settings.STRIPE_INVOICES = True
    session = shop.buy("20")
    shop.hear()
    assert (session["amount_total"], shop.balance()) == (2200, "$20.00")
    assert shop.stripe.asked[session["id"]]["invoice_creation"] == {"enabled": True}
    first = shop.refund(session, 550)
    shop.hear()
    assert shop.balance() == "$15.00"
    shop.refund(session, 1)
    shop.refund(session, 1649)
    shop.hear()
    assert shop.balance() == "$0.00"
    # So old that the list of new refunds no longer has it.
    for refund in shop.stripe.all("refund"):
        refund["created"] -= 86_400
    shop.stripe.fail_refund(first)
    shop.hear()
    assert shop.balance() == "$5.00"


def test_a_dispute_of_spent_credit_makes_a_debt_until_it_is_won(any_shop):
    shop = any_shop
    session = shop.buy("20")
    shop.hear()
    shop.spend(15)
    dispute = shop.stripe.dispute(session["payment_intent"])
    shop.hear()
    assert shop.balance() == "-$15.00"
    dispute["created"] -= 86_400
    shop.stripe.move_dispute(dispute, "won")
    shop.hear()
    assert shop.ledger()[2:] == [("dispute", "-$20.00"), ("dispute", "$20.00")]


def test_an_inquiry_moves_nothing_and_a_lost_dispute_never_takes_more_than_was_granted(any_shop):
    shop = any_shop
    session = shop.buy("20")
    shop.refund(session, 500)
    dispute = shop.stripe.dispute(session["payment_intent"], "warning_needs_response")
    shop.hear()
    assert shop.balance() == "$15.00"
    for status in ("needs_response", "appeal_under_review", "lost"):
        shop.stripe.move_dispute(dispute, status)
        shop.hear()
        assert shop.ledger() == [("grant", "$20.00"), ("refund", "-$5.00"), ("dispute", "-$15.00")]


def test_a_prevented_dispute_takes_credit_only_if_it_took_money(shop):
    shop.stripe.dispute(shop.buy("20")["payment_intent"], "prevented")
    shop.buy("30", DISPUTED_CARD)
    shop.stripe.move_dispute(shop.stripe.all("dispute")[-1], "prevented")
    shop.hear()
    assert shop.balance() == "$20.00"


def test_the_sweep_stops_asking_about_what_is_settled(shop):
    shop.buy("20")
    shop.refund(shop.buy("30"), 100)["created"] -= 86_400
    shop.sweep()
    assert Payment.objects.exclude(check_at=None).count() == 1
    shop.sweep(timedelta(days=121))
    assert not Payment.objects.exclude(check_at=None).exists()


@pytest.mark.parametrize(
    ("cents", "said"),
    [(2000, "$20.00 was refunded. That leaves $0.00"), (500, "$5.00 was refunded. That leaves $15.00")],
)
def test_the_return_page_says_what_became_of_the_payment(shop, cents, said):
    session = shop.buy("20")
    shop.refund(session, cents)
    shop.hear()
    page = text(shop.browser.get(shop.stripe.asked[session["id"]]["success_url"], follow=True))
    assert said in page and "was added" not in page
