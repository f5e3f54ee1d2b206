from django.test import Client

from tests.web.reading import text


def works(person):
    return person.program.get("/v1/credits").status_code == 200


def test_a_revoked_key_stops_working_at_once(owner):
    assert works(owner)
    page = owner.browser.post(f"/keys/{owner.key.pk}/revoke/", follow=True)
    assert "Revoked" in text(page, "keys")
    assert not works(owner)


def test_a_stranger_can_neither_see_nor_revoke_it(owner, stranger):
    assert owner.key.hint not in stranger.browser.get("/keys/").text
    assert stranger.browser.post(f"/keys/{owner.key.pk}/revoke/").status_code == 404
    assert works(owner)


def test_a_link_cannot_revoke_it(owner):
    assert owner.browser.get(f"/keys/{owner.key.pk}/revoke/").status_code == 405
    assert works(owner)


def test_a_form_from_another_site_cannot_revoke_it(owner):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(owner.user)
    page = browser.post(f"/keys/{owner.key.pk}/revoke/")
    assert page.status_code == 403
    assert "That form has expired" in text(page)
    assert works(owner)
