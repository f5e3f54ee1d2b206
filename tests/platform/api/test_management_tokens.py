import pytest
from django.test import Client
from django.utils import timezone

from draftline.accounts import tokens
from draftline.accounts.models import ManagementToken
from draftline.teams import members
from tests.web.reading import submit, text


def program(person, *scopes):
    made = person.browser.post("/api/v1/tokens", {"name": "CI", "scopes": scopes}, "application/json")
    return Client(enforce_csrf_checks=True, headers={"authorization": f"Bearer {made.json()['data']['secret']}"})


def test_a_system_makes_a_key_and_the_log_names_its_token(owner, stranger):
    system = program(owner, "keys:write")
    made = system.post("/api/v1/keys", {"name": "Bot", "budget": 3}, "application/json")
    key = made.json()["data"]
    assert (key["owner"], Client().get("/v1/key", headers={"x-api-key": key["secret"]}).status_code) == (
        owner.user.email,
        200,
    )
    assert owner.organisation.events.latest("pk").details["by_token"].startswith("CI (dlm-")
    owner.give("1")
    assert "by_token" not in owner.organisation.events.latest("pk").details
    assert system.delete(f"/api/v1/keys/{stranger.key.pk}").status_code == 404
    assert system.get("/api/v1/keys", headers={"x-organisation": stranger.organisation.slug}).status_code == 403


def test_a_billing_token_reads_and_does_nothing_else(owner, bookkeeper):
    owner.give("5")
    system = program(bookkeeper, "billing:read")
    assert system.get("/api/v1/credits").json()["data"]["balance"] == 5
    assert "the scope limits:write" in system.patch("/api/v1/limits", {}, "application/json").json()["error"]["message"]
    assert system.get("/v1/credits").status_code == 401


def test_nobody_gets_a_scope_beyond_their_role(developer):
    for scopes, status in ((["billing:read"], 403), (["everything"], 400), ([], 400)):
        assert (
            developer.browser.post("/api/v1/tokens", {"name": "x", "scopes": scopes}, "application/json").status_code
            == status
        )


@pytest.mark.parametrize("how", ["revoked", "expired", "removed", "demoted"])
def test_a_token_ends_at_once(owner, developer, how):
    page = submit(developer.browser, "/keys/tokens/", name="<b>", scopes=[tokens.Scope.KEYS_WRITE])
    system = Client(headers={"authorization": f"Bearer {text(page, 'secret')}"})
    assert system.get("/api/v1/keys").status_code == 200
    {
        "revoked": lambda: owner.browser.post(f"/keys/tokens/{ManagementToken.objects.get().pk}/revoke/"),
        "expired": lambda: ManagementToken.objects.update(expires_at=timezone.now()),
        "removed": lambda: members.remove(owner.member, developer.member),
        "demoted": lambda: members.set_role(owner.member, developer.member, "billing"),
    }[how]()
    assert system.get("/api/v1/keys").status_code == 401
