import pytest

from tests.web.reading import text


@pytest.mark.parametrize("address", ["/keys/", "/credits/"])
def test_a_visitor_signs_in_and_returns_to_the_page(client, owner, address):
    assert client.get(address).url == f"/accounts/login/?next={address}"
    form = {"login": "Owner@Example.com", "password": "a long password", "next": address}
    assert client.post("/accounts/login/", form).url == address
    assert client.get(address).status_code == 200


def test_a_wrong_password_is_refused(client, owner):
    page = client.post("/accounts/login/", {"login": owner.user.email, "password": "not this one"})
    assert "not correct" in text(page)
    assert client.get("/keys/").status_code == 302


def test_signing_out_ends_the_session(owner):
    owner.browser.post("/accounts/logout/")
    assert owner.browser.get("/keys/").status_code == 302
