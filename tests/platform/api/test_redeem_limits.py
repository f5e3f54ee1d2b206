"""Who counts as the same person, and how many wrong codes they may try."""

import pytest
from allauth.account.models import EmailAddress
from django.test import Client

from draftline.accounts import organisations
from draftline.keys import api_keys
from draftline.promos import campaigns, redeeming
from tests.support.people import person


@pytest.fixture(autouse=True)
def _a_code(db):
    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)


def redeem(program, code="HELLO", **request):
    return program.post("/v1/credits/redeem", {"code": code}, "application/json", **request)


def outcome(program):
    return redeem(program).json().get("error", {"code": "redeemed"})["code"]


def program_of(organisation, maker=None):
    return Client(headers={"x-api-key": api_keys.create(organisation, "Key", maker)[1]})


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("a+1@example.com", "A@example.com", "promo_already_redeemed"),
        ("a.b@gmail.com", "ab@\uff47mail.com", "promo_already_redeemed"),
        ("a@b\u00fccher.example", "a@xn--bcher-kva.example", "promo_already_redeemed"),
        ("a.b@gmail.com", "ab+x@googlemail.com", "promo_already_redeemed"),
        ("a@example.com", '"a"@example.com', "promo_already_redeemed"),
        ("a.b@example.com", "ab@example.com", "redeemed"),
    ],
)
def test_addresses_that_reach_one_inbox_are_one_person(first, second, expected):
    assert [outcome(person(address).program) for address in (first, second)] == ["redeemed", expected]


def test_a_second_organisation_earns_nothing_even_under_a_new_address(owner):
    assert outcome(owner.program) == "redeemed"
    owner.user.email = "moved@example.net"
    owner.user.save()
    as_maker = program_of(organisations.create("Theirs"), owner.user)
    as_owner = program_of(organisations.create("Second", owner=owner.user))
    assert [outcome(as_maker), outcome(as_owner)] == ["promo_already_redeemed"] * 2


def test_an_organisation_with_no_members_is_limited_as_an_organisation(settings):
    settings.MAIL_ENABLED = True
    one, two = (program_of(organisations.create(name)) for name in ("One", "Two"))
    assert [outcome(one), outcome(two), outcome(one)] == ["redeemed", "redeemed", "promo_already_redeemed"]


def test_with_mail_on_the_address_must_be_verified(owner, settings):
    settings.MAIL_ENABLED = True
    assert outcome(owner.program) == "address_not_verified"
    EmailAddress.objects.create(user=owner.user, email=owner.user.email, verified=True)
    assert outcome(owner.program) == "redeemed"


def test_after_ten_wrong_codes_even_a_right_one_must_wait(owner, stranger):
    assert {redeem(owner.program, f"NO{n}", REMOTE_ADDR=f"192.0.2.{n}").status_code for n in range(10)} == {400}
    refused = redeem(owner.program)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "rate_limit_exceeded")
    assert 0 < int(refused["retry-after"]) <= 900
    assert "Too many wrong promo codes" in owner.browser.post("/credits/", {"code": "HELLO"}).text
    assert outcome(stranger.program) == "redeemed"


def test_one_address_is_limited_across_organisations_on_the_page_and_the_api(owner, stranger, monkeypatch):
    monkeypatch.setattr("draftline_billing.promos.promo_codes.NETWORK_GUESSES", 1)
    owner.browser.post("/credits/", {"code": "WRONG"}, REMOTE_ADDR="2001:db8::1")
    assert redeem(stranger.program, REMOTE_ADDR="2001:db8::2").status_code == 429
    assert redeem(stranger.program, REMOTE_ADDR="2001:db8:1::2").status_code == 200


def test_a_real_code_that_is_refused_is_no_guess(owner):
    assert [outcome(owner.program) for _ in range(13)][-1] == "promo_already_redeemed"


def test_ipv4_clients_of_an_ipv6_socket_are_not_lumped_together():
    assert redeeming.network_of("::ffff:192.0.2.7") == "192.0.2.7"
