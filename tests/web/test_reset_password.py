import re

import pytest

from draftline.teams import users
from tests.web.reading import text

NEW = {"password1": "another long password", "password2": "another long password"}


def set_password(client, link):
    form_address = client.get(link).url
    assert "Choose a password" in text(client.get(form_address))
    return client.post(form_address, NEW, follow=True)


@pytest.mark.parametrize("page", ["password/reset/", "password/reset/done/", "email/", "confirm-email/"])
def test_with_mail_off_a_page_that_needs_it_says_so(owner, page):
    assert "Mail is off" in text(owner.browser.get(f"/accounts/{page}"))


def test_with_mail_off_a_reset_does_not_pretend_to_send(client, owner, mailoutbox):
    assert "Mail is off" in text(client.post("/accounts/password/reset/", {"email": owner.user.email}))
    assert not mailoutbox


def test_with_mail_on_the_mailed_link_sets_a_password(client, owner, mail):
    client.post("/accounts/password/reset/", {"email": owner.user.email})
    set_password(client, re.search(r"/accounts/password/reset/key/\S+", mail[0].body)[0])
    owner.user.refresh_from_db()
    assert owner.user.check_password(NEW["password1"])


def test_an_admins_link_works_once_with_mail_off(client, db):
    link = users.set_password_path(users.appoint("admin@localhost"))
    set_password(client, link)
    assert client.get("/admin/").status_code == 200

    client.logout()
    assert "no longer works" in text(client.get(link, follow=True))


def test_a_signed_in_person_changes_their_password(owner):
    owner.browser.post("/accounts/password/change/", {"oldpassword": "a long password", **NEW})
    owner.user.refresh_from_db()
    assert owner.user.check_password(NEW["password1"])
