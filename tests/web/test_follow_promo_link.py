import re

import pytest
from allauth.account.models import EmailAddress
from django.test import Client

from draftline.accounts import organisations
from draftline.accounts.models import User
from draftline.promos import campaigns, redeeming
from draftline_billing.models import Grant
from tests.web.reading import element, elements, text

NEWCOMER = {"email": "new@example.com", "password1": "a long password"}
SIGN_IN = {"login": NEWCOMER["email"], "password": NEWCOMER["password1"]}


@pytest.fixture(autouse=True)
def _a_code(db):
    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)


def sign_up(browser, page, **changes):
    hidden = {each["name"]: each["value"] for each in elements(page) if each.get("type") == "hidden"}
    return browser.post("/accounts/signup/", {**hidden, **NEWCOMER, **changes}, follow=True)


def test_the_code_survives_a_mistake_and_is_redeemed_at_sign_up(client):
    again = sign_up(client, client.get("/signup?promo=hello", follow=True), password1="short")
    assert "HELLO" in text(again, "promo")
    page = sign_up(client, again)
    assert "HELLO was redeemed. $5.00 was added" in text(page)
    assert text(page, "balance") == "$5.00"


@pytest.mark.parametrize("same_browser", [True, False])
def test_with_mail_on_it_is_redeemed_once_the_address_is_verified(client, mail, same_browser):
    sign_up(client, client.get("/signup?promo=HELLO", follow=True))
    assert not Grant.objects.exists()
    link = re.search(r"/accounts/confirm-email/\S+", mail[0].body)[0]
    assert "HELLO was redeemed" in text((client if same_browser else Client()).post(link, follow=True))
    later = Client().post("/accounts/login/", SIGN_IN, follow=True)
    assert text(later, "balance") == "$5.00" and "The promo code" not in text(later)


def test_production_without_mail_grants_only_to_an_address_that_a_provider_has_verified(client, settings):
    settings.PRODUCTION = True
    page = sign_up(client, client.get("/signup?promo=HELLO", follow=True))
    assert "HELLO was not redeemed. A promo code needs a verified address. This site sends no mail" in text(page)
    assert not Grant.objects.exists()
    EmailAddress.objects.update(verified=True)
    user = User.objects.get()
    assert redeeming.redeem(organisations.of_user(user), "HELLO", user).amount_nanos == 5 * 10**9


def test_the_code_is_remembered_while_the_visitor_looks_around(client):
    client.get("/signup?promo=hello", follow=True)
    client.get("/models/")
    assert text(sign_up(client, client.get("/accounts/signup/")), "balance") == "$5.00"


def test_someone_who_signs_in_later_is_offered_it(client, owner):
    client.get("/signup?promo=hello", follow=True)
    page = client.post("/accounts/login/", SIGN_IN | {"login": owner.user.email}, follow=True)
    [link] = [each["href"] for each in elements(page) if each["text"] == "Use it"]
    assert (element(client.get(link), "id_code")["value"], text(page, "balance")) == ("HELLO", "$0.00")


def test_a_wrong_code_still_signs_up_and_says_why_it_gave_nothing(client):
    page = sign_up(client, client.get("/signup?promo=NOPE", follow=True))
    assert "NOPE was not redeemed. There is no such promo code." in text(page)
    assert text(page, "balance") == "$0.00"


def test_a_damaged_code_is_not_shown_or_kept(client):
    page = client.get("/signup?promo=%3Cb%3E%00", follow=True)
    assert "damaged" in text(page, "promo")
    assert text(sign_up(client, page, promo="a\0"), "balance") == "$0.00"


def test_someone_with_an_account_gets_the_credits_page_filled_in(client, owner):
    [sign_in] = [
        each for each in elements(client.get("/signup?promo=hello", follow=True)) if "promo" in each.get("href", "")
    ]
    for link in ("/signup?promo=hello", sign_in["href"]):
        page = owner.browser.get(link, follow=True)
        assert (element(page, "id_code")["value"], text(page, "balance")) == ("HELLO", "$0.00")
