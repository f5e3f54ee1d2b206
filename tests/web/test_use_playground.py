import json

import pytest
from django.utils import timezone

from draftline.accounts.models import TemporarySecret
from draftline.fleet.pools import pools
from tests.web.reading import element, text


def new_token(person):
    return {"authorization": f"Bearer {person.browser.post('/playground/token/').json()['token']}"}


def test_a_token_opens_its_members_key_for_a_while_and_manages_nothing(owner, client):
    token = new_token(owner)
    assert client.get("/v1/key", headers=token).json()["data"]["name"] == "Playground (owner@example.com)"
    assert client.get("/api/v1/keys", headers=token).status_code == 403
    TemporarySecret.objects.update(expires_at=timezone.now())
    assert client.get("/v1/key", headers=token).status_code == 401


def test_many_tabs_share_one_key_and_leave_few_tokens(owner, client):
    tokens = [new_token(owner) for _ in range(12)]
    assert (owner.organisation.keys.filter(is_playground=True).count(), TemporarySecret.objects.count()) == (1, 10)
    assert client.get("/v1/key", headers=tokens[-1]).status_code == 200


@pytest.mark.parametrize(
    ("traits", "why"),
    [
        ({"drafter": "dflash2"}, "Its workers cannot switch a drafter off"),
        ({"supported_parameters": ["speculation"]}, "It is served without a drafter"),
        ({"drafter": "dflash2", "supported_parameters": ["speculation"]}, ""),
        ({"supported_parameters": ["speculation", "prediction"]}, ""),
    ],
)
def test_a_model_that_cannot_be_raced_says_why(owner, model, traits, why):
    pools.change(model.pools.get(), None, **traits)
    said = json.loads(element(owner.browser.get("/playground/"), "models")["text"])["tiny"]["why_no_race"]
    assert said.startswith(why) and bool(said) == bool(why)


def test_a_conversation_becomes_code_in_which_it_stays_text(owner):
    said = [{"role": "user", "content": '</code><script> {"url": "image-1.png"}'}]
    body = {"kind": "generation", "model": "tiny", "messages": said, "temperature": 0}
    code = owner.browser.post("/playground/code/", body, "application/json")
    assert (
        "temperature=0," in text(code, "snippet-python") and "<script>" not in code.text and "base64" not in code.text
    )
    assert owner.browser.post("/playground/code/", {"model": 1}, "application/json").status_code == 400


@pytest.mark.parametrize(("name", "status"), [("image-1.png", 200), ("image-1.png\n", 400), ("$(id).png", 400)])
def test_code_reads_an_image_only_from_a_file_with_one_of_our_names(owner, name, status):
    said = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": name}}]}]
    body = {"kind": "generation", "model": "tiny", "messages": said}
    assert owner.browser.post("/playground/code/", body, "application/json").status_code == status


def test_its_key_takes_a_budget_and_its_tokens_end_at_sign_out(owner, developer, client):
    token, key = new_token(developer), owner.organisation.keys.get(is_playground=True)
    assert f"/keys/{key.pk}/" in owner.browser.get("/keys/").text
    owner.browser.post(f"/keys/{key.pk}/", {"budget": "2"})
    assert client.get("/v1/key", headers=token).json()["data"]["budget"] == 2
    developer.browser.post("/accounts/logout/")
    assert client.get("/v1/key", headers=token).status_code == 401
