import uuid
from collections import Counter

import pytest
from allauth.socialaccount.models import SocialAccount
from django.test import Client

from draftline.core.errors import DraftlineError
from draftline.promos import campaigns, redeeming
from draftline_billing.errors import BillingError
from draftline_billing.models import Grant, Redemption
from draftline_billing.payments.models import AutoTopUp
from tests.platform.payments.conftest import shop, stand_in  # noqa: F401
from tests.platform.payments.shopping import session_of
from tests.support.people import person
from tests.support.stripe_stand_in.account import DECLINED_LATER, GOOD_CARD
from tests.web.reading import elements, submit, text
from tests.web.test_second_factor_and_providers import github  # noqa: F401


def launch(**terms):
    campaigns.create("LAUNCH", None, amount_nanos=5 * 10**9, **terms)


def sign_up(email, address):
    fields = {"email": email, "password1": "a long password", "promo": "LAUNCH"}
    return Client(REMOTE_ADDR=address).post("/accounts/signup/", fields)


def redeem(who, address="192.0.2.1"):
    return redeeming.redeem(who.organisation, "LAUNCH", who.user, address)


def test_of_fifty_on_a_private_domain_only_the_cap_get_credit_and_fifty_on_a_public_one_all_do(db):
    launch(max_per_domain=3)
    for number in range(50):
        sign_up(f"user{number}@{f'host{number}.' * (number % 2)}Farm.co.uk", f"10.0.{number}.1")
        sign_up(f"user{number}@gmail.com", f"10.1.{number}.1")
    sign_up("user@another.co.uk", "10.2.0.1")
    assert Counter(Redemption.objects.values_list("domain", flat=True)) == {"farm.co.uk": 3, "": 50, "another.co.uk": 1}
    assert Grant.objects.count() == 54


@pytest.mark.parametrize(
    ("first", "near", "far"),
    [("192.0.2.1", "::ffff:192.0.2.200", "192.0.3.1"), ("2001:db8:1:1::1", "2001:db8:1:ffff::1", "2001:db8:2::1")],
)
def test_a_network_is_capped(owner, stranger, first, near, far):
    launch(max_per_network=1)
    redeem(owner, first)
    with pytest.raises(BillingError, match="from your network"):
        redeem(stranger, near)
    assert redeem(stranger, far).amount_nanos == 5 * 10**9


def test_a_code_waits_for_a_card_which_redeems_it_once_and_is_never_charged(shop, stranger):  # noqa: F811
    def save(who, card):
        away = who.browser.post("/credits/card/", {"once": uuid.uuid4()})
        return text(who.browser.get(shop.stripe.pay(session_of(away), card), follow=True))

    launch(needs_card=True)
    shop.agree()  # auto top-up now waits for a card
    for who in (shop.owner, stranger):
        assert "needs a saved card" in text(who.browser.post("/credits/", {"code": "launch"}), "waiting")
    assert "$5.00 was added" in save(shop.owner, GOOD_CARD)
    assert AutoTopUp.objects.values_list("state", "card_id").get() == ("needs_card", "")
    assert "has been used with that card" in save(stranger, GOOD_CARD)
    save(stranger, DECLINED_LATER)
    assert redeem(stranger).amount_nanos == 5 * 10**9


def test_a_code_can_need_github_and_each_account_redeems_it_once(owner, stranger, github):  # noqa: F811
    launch(needs_github=True)
    assert "Connect GitHub" in text(owner.browser.post("/credits/", {"code": "launch"}), "waiting")
    account = SocialAccount.objects.create(user=owner.user, provider="github", uid="1")
    assert "waiting" not in [
        each.get("id") for each in elements(owner.browser.post("/credits/", {"code": "launch"}, follow=True))
    ]
    account.user = stranger.user
    account.save()
    with pytest.raises(BillingError, match="that GitHub account"):
        redeem(stranger)


@pytest.mark.parametrize("need", ["needs_card", "needs_github"])
def test_a_campaign_cannot_need_what_the_site_lacks(db, need):
    with pytest.raises(DraftlineError, match="Nobody could"):
        launch(**{need: True})


def test_staff_see_a_cluster_and_revoke_what_its_preview_showed(staff, owner):
    launch()
    payer, spender, idle = farm = [person(f"bot{number}@farm.example") for number in range(3)]
    for number, who in enumerate([*farm, owner]):
        redeem(who, f"10.0.{number}.1")
    payer.buy("10")
    spender.spend()
    [cluster] = staff.browser.get("/api/v1/clusters").json()["data"]
    assert (cluster["value"], cluster["organisations"], cluster["unspent"]) == ("farm.example", 3, 14.9998)
    [link] = [
        each["href"]
        for each in elements(staff.browser.get("/console/campaigns/clusters/"))
        if each["text"] == "farm.example"
    ]
    preview = staff.browser.get(link)
    assert "2 grants, with $9.9998 left" in text(preview, "preview")
    redeem(late := person("late@farm.example"))
    ticked = [each["value"] for each in elements(preview) if "checked" in each]
    assert "Revoked $9.9998, from 2" in text(submit(staff.browser, link, grants=ticked, reason="Farming"))
    assert [each.balance().balance_nanos // 10**9 for each in (payer, spender, idle, late, owner)] == [15, 0, 0, 5, 5]

    left = staff.browser.get("/api/v1/clusters/grants?trait=domain&value=farm.example").json()["data"]
    assert [each["has_paid"] for each in left] == [False, True]
    for ids, status in (([left[0]["id"], owner.give("1").pk], 400), ([left[0]["id"], int(ticked[0])], 200)):
        done = staff.browser.post("/api/v1/clusters/revoke", {"grants": ids, "reason": "Farming"}, "application/json")
        assert done.status_code == status
    assert done.json()["data"] == {"grants": 1, "amount": 5}


@pytest.mark.parametrize(
    ("one", "another", "is_same"),
    [
        ("a_n.n@pm.me", "ann@protonmail.com", True),
        ("bo@me.com", "bo@icloud.com", True),
        ("b.o@me.com", "bo@me.com", False),
    ],
)
def test_a_providers_spellings_are_one_inbox(one, another, is_same):
    assert (redeeming.mailbox(one) == redeeming.mailbox(another)) is is_same
