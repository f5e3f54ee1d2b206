import uuid
from functools import partial

import pytest
from allauth.account.models import EmailAddress
from django.test import override_settings

from draftline.accounts import suspension
from draftline.core.errors import DraftlineError
from draftline.payments import buying
from draftline.promos import campaigns, redeeming
from draftline.teams import closing, members
from draftline_billing.errors import BillingError
from draftline_billing.payments.models import AutoTopUp
from tests.platform.payments.shopping import Shop, at_once, session_of
from tests.support.stripe_stand_in.account import BANK_DEBIT, DECLINED_LATER, DISPUTED_CARD, GOOD_CARD
from tests.web.reading import edit_form, text


def test_a_suspension_ends_auto_top_up_until_it_is_lifted(shop):
    shop.owner.give("6")
    shop.set_up_auto_top_up()
    suspension.suspend(shop.owner.organisation, None, reason="Stolen card")
    assert "is suspended" in shop.agree().text
    shop.spend(2)
    shop.tick()
    assert (shop.state(), shop.statuses()) == ("off", [])


def test_someone_who_is_removed_is_no_longer_charged_or_sent_receipts(shop, bookkeeper, developer):
    shop.owner.give("6")
    Shop(bookkeeper, shop.stand_in).set_up_auto_top_up()
    members.remove(shop.owner.member, developer.member)
    assert shop.state() == "on"
    members.remove(shop.owner.member, bookkeeper.member)
    shop.spend(2)
    assert (shop.mail(), shop.statuses(), AutoTopUp.objects.get().card_id) == (["Auto top-up is off"], [], "")
    shop.buy()
    assert [each["email"] for each in shop.stripe.all("customer")] == [shop.owner.user.email]


def change_address(person, address):
    EmailAddress.objects.create(user=person.user, email=address, verified=True)
    with override_settings(MAIL_ENABLED=True):
        person.browser.post("/accounts/email/", {"email": address, "action_primary": ""})
    person.user.refresh_from_db()
    assert person.user.email == address


def attached(shop):
    """The cards that Stripe still has, once the jobs have run."""
    shop.sweep()
    return [each["card"]["last4"] for each in shop.stripe.all("payment_method") if each["customer"]]


def remove(shop, person):
    """Returns what the page said first."""
    address = f"/team/{person.member.pk}/remove/"
    said = text(shop.browser.get(address))
    assert shop.browser.post(address).status_code == 302
    return said


@pytest.mark.parametrize("meanwhile", ["their address changes", "the owner edits the terms"])
def test_a_card_goes_with_the_person_who_saved_it(shop, bookkeeper, meanwhile):
    Shop(bookkeeper, shop.stand_in).set_up_auto_top_up()
    if meanwhile == "their address changes":
        change_address(bookkeeper, "moved@example.com")
    else:
        shop.agree(amount="20")
    assert "Their Visa ending in 4242 is removed" in remove(shop, bookkeeper)
    assert (shop.mail(), shop.statuses(), attached(shop)) == (["Auto top-up is off"], [], [])


def test_the_owners_card_stays_when_someone_who_only_edited_the_terms_goes(shop, bookkeeper):
    shop.set_up_auto_top_up()
    theirs = Shop(bookkeeper, shop.stand_in)
    theirs.agree(monthly_ceiling="200")
    unfinished = session_of(bookkeeper.browser.post("/credits/auto-top-up/card/", {"once": uuid.uuid4()}))
    assert "Visa" not in remove(shop, bookkeeper)
    shop.stripe.pay(unfinished, DECLINED_LATER)
    shop.hear()
    assert (shop.mail(), shop.statuses(), attached(shop)) == ([], ["paid"], ["4242"])


@pytest.mark.parametrize("how", ["page", "route", "closing"])
def test_a_saved_card_can_be_removed(shop, bookkeeper, how):
    shop.set_up_auto_top_up()
    if how == "page":
        assert "Remove Visa ending in 4242" in text(bookkeeper.browser.get("/credits/auto-top-up/"))
        bookkeeper.browser.post("/credits/auto-top-up/card/remove/")
    elif how == "route":
        assert bookkeeper.browser.delete("/api/v1/auto-top-up/card").status_code == 204
    else:
        closing.close_organisation(shop.owner.member)
    assert (shop.state(), AutoTopUp.objects.get().card_id, shop.mail(), attached(shop)) == ("off", "", [], [])


def test_receipts_go_to_the_current_address(shop):
    shop.set_up_auto_top_up()
    change_address(shop.owner, "moved@example.com")
    shop.tick()
    [intent], [customer] = shop.stripe.all("payment_intent"), shop.stripe.all("customer")
    assert (shop.stripe.asked[intent["id"]]["receipt_email"], customer["email"]) == ("moved@example.com",) * 2


@pytest.mark.parametrize("what", ["organisation", "account"])
def test_closing_cancels_an_unpaid_checkout(shop, what):
    session_id = session_of(shop.ask_to_buy())
    closing.close_account(shop.owner.user) if what == "account" else closing.close_organisation(shop.owner.member)
    shop.owner.organisation.refresh_from_db()
    assert shop.owner.organisation.closed_at
    assert (shop.stripe.get(session_id)["status"], shop.statuses()) == ("expired", ["abandoned"])


@pytest.mark.parametrize(("card", "cause"), [(GOOD_CARD, r"\$20.00 has just reached"), (BANK_DEBIT, "is under way")])
def test_closing_stops_for_a_checkout_that_was_paid(shop, card, cause):
    shop.buy("20", card)
    with pytest.raises(DraftlineError, match=cause):
        closing.close_account(shop.owner.user)
    assert shop.owner.member


def test_two_changes_of_the_terms_at_one_instant_both_stay(shop, bookkeeper):
    shop.set_up_auto_top_up()
    page = "/credits/auto-top-up/"
    for dollars in range(6, 10):
        typed = {shop.browser: {"monthly_ceiling": 10 * dollars}, bookkeeper.browser: {"threshold": dollars}}
        forms = {browser: edit_form(browser.get(page)) | {"consent": "on"} | own for browser, own in typed.items()}
        at_once(*(partial(browser.post, page, form) for browser, form in forms.items()))
        terms = AutoTopUp.objects.get()
        assert (terms.monthly_ceiling_nanos, terms.threshold_nanos) == (dollars * 10**10, dollars * 10**9)


@pytest.mark.parametrize("news", ["in order", "out of order"])
def test_a_replaced_card_is_removed(shop, news):
    shop.stripe.pay(session_of(shop.agree()), DECLINED_LATER)
    late, shop.stripe.events = shop.stripe.events, []
    if news == "in order":
        shop.stripe.events, late = late, []
        shop.hear()
    shop.stripe.pay(session_of(shop.browser.post("/credits/auto-top-up/card/", {"once": uuid.uuid4()})), GOOD_CARD)
    shop.hear()
    shop.stripe.events = late
    shop.hear()
    assert (shop.state(), attached(shop)) == ("on", ["4242"])


def test_the_card_that_a_dispute_stopped_is_removed(shop):
    shop.set_up_auto_top_up()
    shop.buy("20", DISPUTED_CARD)
    shop.hear()
    assert (shop.state(), attached(shop)) == ("stopped", [])


@pytest.mark.parametrize("how", ["page", "route"])
def test_a_card_for_a_promo_can_be_removed_and_still_redeems_only_once(shop, stranger, how):
    def save_card_and_redeem(who):
        setup = buying.save_card(
            buying.Buyer(who.user, who.organisation, "http://x"), once=uuid.uuid4(), is_for_promo=True
        )
        shop.stripe.pay(setup.session_id, DECLINED_LATER)
        shop.hear()
        redeeming.redeem(who.organisation, "HELLO", who.user)

    campaigns.create("HELLO", None, amount_nanos=10**9, needs_card=True)
    shop.set_up_auto_top_up()
    save_card_and_redeem(shop.owner)
    if how == "page":
        assert "Remove the card saved for a promo code" in text(shop.browser.get("/credits/"))
        shop.browser.post("/credits/auto-top-up/card/remove/", {"promo": ""})
    else:
        shop.browser.delete("/api/v1/auto-top-up/card")
    assert (shop.state(), attached(shop)) == (("on", ["4242"]) if how == "page" else ("off", []))
    assert "Remove the card" not in text(shop.browser.get("/credits/"))
    with pytest.raises(BillingError, match="with that card"):
        save_card_and_redeem(stranger)
