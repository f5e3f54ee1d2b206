import re

import pytest
from django.utils import timezone

from draftline.accounts.models import Invitation, Membership, Organisation
from draftline.keys import api_keys
from draftline.teams import invitations
from tests.support.people import PASSWORD, person
from tests.web.reading import elements, once, submit, text

SURE = {"csrfmiddlewaretoken": "all that a form with no fields sends"}


def invite(owner, email="stranger@example.org", role="developer"):
    return text(submit(owner.browser, "/team/", email=email, role=role), "link")


def works(client, secret):
    return client.get("/v1/key", headers={"authorization": f"Bearer {secret}"}).status_code == 200


def test_an_invited_person_joins_and_switches_between_their_organisations(owner, stranger):
    owner.give("5")
    link = invite(owner, "Stranger@Example.org")
    assert "with the role developer" in text(stranger.browser.get(link))
    assert text(stranger.browser.post(link, follow=True), "balance") == "$5.00"
    assert stranger.browser.get(link).status_code == 404
    back = stranger.browser.post(f"/organisations/{stranger.organisation.slug}/choose/", follow=True)
    assert text(back, "balance") == "$0.00"
    assert "Member joined" in text(owner.browser.get("/team/audit-log/"))


def test_a_new_session_opens_in_the_organisation_chosen_last(owner, stranger, client):
    owner.give("5")
    stranger.browser.post(invite(owner))
    client.force_login(stranger.user)
    assert text(client.get("/"), "balance") == "$5.00"


def test_a_newcomer_signs_up_from_the_link_and_returns_to_it(owner, client):
    link = invite(owner, "new@example.com")
    [sign_up] = [each["href"] for each in elements(client.get(link)) if each["text"] == "Create an account"]
    back = client.post(sign_up, {"email": "new@example.com", "password1": PASSWORD}).url
    assert link.endswith(back)
    client.post(back)
    assert owner.organisation.memberships.get(user__email="new@example.com").role == "developer"


def test_a_link_is_only_for_its_address_and_ends_when_cancelled_replaced_or_old(owner, stranger):
    assert stranger.browser.post(invite(owner, "other@example.org")).status_code == 403
    replaced, cancelled = invite(owner), invite(owner)
    assert stranger.browser.post(replaced).status_code == 404
    owner.browser.post(f"/team/invitations/{Invitation.objects.get(email=stranger.user.email).pk}/cancel/")
    assert stranger.browser.post(cancelled).status_code == 404
    old = invite(owner)
    Invitation.objects.update(expires_at=timezone.now())
    assert stranger.browser.post(old).status_code == 404
    assert owner.organisation.memberships.count() == 1


def test_a_double_click_mails_once_and_a_name_cannot_add_a_header(owner, mail):
    Organisation.objects.update(name="Acme\r\nBcc: x@example.org")
    form = {"email": "new@example.com", "role": "billing", "once": once(owner.browser.get("/team/"))}
    link = text(owner.browser.post("/team/", form), "link")
    owner.browser.post("/team/", form)
    [sent] = mail
    assert link in sent.body and sent.recipients() == ["new@example.com"]
    assert not re.search(r"(?m)^Bcc", sent.message().as_string())


def test_when_mail_fails_the_owner_still_gets_the_link(owner, mail, monkeypatch):
    def refuse(*_):
        raise ConnectionRefusedError

    monkeypatch.setattr("django.core.mail.send_mail", refuse)
    assert "could not be sent" in text(submit(owner.browser, "/team/", email="new@example.com", role="billing"))


@pytest.mark.parametrize(("email", "error"), [("owner@example.com", "already a member"), ("nobody", "valid email")])
def test_a_bad_address_is_kept_and_explained(owner, email, error):
    page = submit(owner.browser, "/team/", email=email, role="developer")
    assert error in text(page, "id_email_error") and f'value="{email}"' in page.text


def test_invitations_a_day_are_limited(owner, monkeypatch):
    monkeypatch.setattr(invitations, "MOST_A_DAY", 1)
    invite(owner)
    assert "Try again tomorrow" in text(submit(owner.browser, "/team/", email="b@example.com", role="owner"))


def test_a_removed_member_loses_every_way_in_at_once(owner, developer, client):
    owner.give("5")
    token, slug = api_keys.new_playground_token(developer.member), owner.organisation.slug
    kept, their_old_secret = api_keys.create(owner.organisation, "Production", developer.user)
    new_secret = api_keys.rotate(kept, owner.user, api_keys.MAX_OVERLAP)
    assert all(works(client, each) for each in (token, developer.secret, their_old_secret))
    address = f"/team/{developer.member.pk}/remove/"
    assert "“First key”" in text(owner.browser.get(address))
    owner.browser.post(address, SURE)
    assert not any(works(client, each) for each in (token, developer.secret, their_old_secret))
    assert works(client, new_secret)
    assert text(developer.browser.get("/"), "balance") == "$0.00"
    assert developer.browser.get("/api/v1/keys", headers={"x-organisation": slug}).status_code == 403
    open_page = developer.browser.get("/live/", headers={"x-organisation": slug, "hx-request": "true"})
    assert open_page["hx-redirect"] == "/"


def test_a_form_acts_on_the_organisation_that_its_page_showed_or_on_none(owner, stranger):
    stranger.browser.post(invite(owner))  # which is now the session's
    submit(stranger.browser, "/keys/", name="Mine", _organisation=stranger.organisation.slug)
    assert stranger.organisation.keys.filter(name="Mine").exists()
    owner.organisation.memberships.filter(user=stranger.user).delete()
    refused = submit(stranger.browser, "/keys/", name="Theirs", _organisation=owner.organisation.slug)
    assert refused.status_code == 403 and "not a member" in text(refused)
    assert not stranger.organisation.keys.filter(name="Theirs").exists()


def test_a_role_that_is_lowered_takes_its_keys_and_invitations_with_it(owner, client):
    second = person("second@example.com", joins=owner.organisation, role="owner")
    invite(second)
    owner.browser.post(f"/team/{second.member.pk}/", {"role": "billing"})
    assert not Invitation.objects.exists() and not works(client, second.secret)


def test_the_last_owner_can_neither_leave_nor_step_down(owner, developer):
    for address in ("/team/leave/", f"/team/{owner.member.pk}/"):
        assert "the only owner" in text(owner.browser.post(address, {"role": "developer"}))
    owner.browser.post(f"/team/{developer.member.pk}/", {"role": "owner"})
    assert "You have left" in text(owner.browser.post("/team/leave/", SURE, follow=True))
    assert owner.organisation.memberships.get().user == developer.user


def test_another_organisation_is_made_once_and_renamed(owner):
    form = {"name": "Side  project", "once": once(owner.browser.get("/organisations/new/"))}
    for _ in range(2):
        owner.browser.post("/organisations/new/", form)
    submit(owner.browser, "/team/rename/", name="Acme")
    assert [each.organisation.name for each in Membership.objects.order_by("pk")] == ["owner", "Acme"]


def test_the_routes_do_the_same(owner, stranger):
    def call(method, path, **body):
        return getattr(owner.browser, method)(f"/api/v1/{path}", body, "application/json")

    stranger.browser.post(call("post", "invitations", email=stranger.user.email, role="billing").json()["data"]["link"])
    theirs = stranger.browser.get("/api/v1/organisations").json()["data"]
    assert [each["role"] for each in theirs] == ["billing", "owner"]
    joined, _ = owner.browser.get("/api/v1/members").json()["data"]
    assert call("patch", f"members/{joined['id']}", role="developer").json()["data"]["role"] == "developer"
    assert call("delete", f"members/{joined['id']}").status_code == 204
    assert owner.browser.get("/api/v1/events").json()["data"][0]["action"] == "member.removed"
