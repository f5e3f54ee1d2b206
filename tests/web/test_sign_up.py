import re

import pytest

from draftline.accounts.models import User
from tests.web.reading import text

NEWCOMER = {"email": "new@example.com", "password1": "a long password"}


def test_a_visitor_sees_the_models_and_their_prices(client, model):
    assert "tiny 8,192 \N{EN DASH} $0.10 $0.40" in text(client.get("/"))


@pytest.mark.parametrize("short", ["/signup", "/signup/", "/login", "/login/"])
def test_a_short_address_leads_to_the_form_and_keeps_its_query(client, db, short):
    assert client.get(f"{short}?next=/keys/").url == f"/accounts/{short.strip('/')}/?next=/keys/"


def test_signing_up_leads_to_an_overview_with_first_steps(client, db):
    page = client.post("/accounts/signup/", NEWCOMER, follow=True)
    assert "First steps" in text(page)
    assert text(page, "balance") == "$0.00"


def test_a_weak_password_is_refused_beside_its_field(client, db):
    page = client.post("/accounts/signup/", {**NEWCOMER, "password1": "short"})
    assert "too short" in text(page, "id_password1_error")
    assert not User.objects.exists()


def test_with_mail_on_the_address_is_confirmed_first(client, db, mail):
    page = client.post("/accounts/signup/", NEWCOMER, follow=True)
    assert "Verify Your Email Address" in text(page)
    assert client.get("/keys/").status_code == 302

    link = re.search(r"/accounts/confirm-email/\S+", mail[0].body)[0]
    assert "new@example.com" in text(client.get(link))
    assert "First steps" in text(client.post(link, follow=True))


@pytest.mark.parametrize("address", ["a" * 260 + "@example.com", '"a\x01b"@example.com', "a\0b@example.com"])
def test_an_address_that_mail_cannot_carry_is_refused_beside_its_field(client, db, address):
    assert text(client.post("/accounts/signup/", {**NEWCOMER, "email": address}), "id_email_error")


def test_the_second_of_two_sign_ups_at_once_is_sent_to_sign_in(client, db, monkeypatch):
    def lose_the_race(adapter, request, user):
        User.objects.create_user(user.email)

    monkeypatch.setattr("draftline.sign_in.adapters.AccountAdapter.populate_username", lose_the_race)
    assert "has just been signed up" in text(client.post("/accounts/signup/", NEWCOMER, follow=True))
