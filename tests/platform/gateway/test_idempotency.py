"""`Idempotency-Key`, and the client's own id for a request."""

import json
from datetime import timedelta
from decimal import Decimal

import openai
import pytest
from django.db.models import F

from draftline.core.errors import DraftlineError
from draftline.gateway.metering.commits import Admit, Settle, commit
from draftline.reports import exports
from draftline.usage import idempotency
from draftline.usage.models import IdempotencyKey, Receipt
from draftline_billing.models import Hold
from tests.support.calls import HELLO, Api
from tests.support.formats import CHAT, RESPONSES, in_each

pytestmark = pytest.mark.postgres


def send(api, wire=CHAT, key="first", **fields):
    return api.post(json.dumps(wire.body(**fields)), wire.path, **{"idempotency-key": key})


@in_each()
def test_a_charged_request_is_not_run_again_and_the_refusal_names_its_receipt(api, worker, wire, stream):
    first, again = send(api, wire, stream=stream), send(api, wire, stream=stream)
    assert (again.status_code, again.json()["error"]["code"]) == (409, "duplicate_request")
    assert again.headers["x-should-retry"] == "false"
    assert again.headers["x-original-request-id"] == first.headers["x-request-id"]
    assert first.headers["x-request-id"] in again.json()["error"]["message"]
    assert (len(worker.requests), api.balance()) == (1, Decimal("0.999966"))


def test_the_sdk_does_not_retry_a_duplicate(api):
    asked, client = [], api.sdk().with_options(max_retries=2, default_headers={"Idempotency-Key": "first"})
    client.chat.completions.create(model="tiny", messages=HELLO)
    client._client.event_hooks["request"].append(asked.append)
    with pytest.raises(openai.ConflictError):
        client.chat.completions.create(model="tiny", messages=HELLO)
    assert len(asked) == 1


def test_one_that_was_not_charged_runs_again(penniless, owner, worker):
    assert send(penniless).status_code == 402
    owner.give("1")
    worker.script.refusal = 500, {"message": "out of memory"}
    assert send(penniless).status_code == 502
    worker.script.refusal = None
    third = send(penniless)
    assert third.status_code == 200
    assert send(penniless).headers["x-original-request-id"] == third.headers["x-request-id"]


def test_another_body_is_a_422_and_another_key_or_organisation_is_no_repeat(api, stranger):
    stranger.give("1")
    send(api)
    other = send(api, max_tokens=5)
    assert (other.status_code, other.json()["error"]["code"]) == (422, "idempotency_key_reused")
    assert send(api, key="second").status_code == 200
    assert send(Api(api.url, stranger.secret)).status_code == 200


def test_it_holds_for_every_key_of_the_organisation(api, developer):
    send(api)
    assert send(Api(api.url, developer.secret)).status_code == 409


def test_a_retry_learns_of_its_charge_even_if_that_emptied_the_wallet(penniless, owner):
    owner.give("0.000034")
    assert send(penniless).status_code == 200
    assert (penniless.balance(), send(penniless).status_code) == (0, 409)


def test_a_key_is_forgotten_after_a_day(api):
    def wait(hours):
        IdempotencyKey.objects.update(expires_at=F("expires_at") - timedelta(hours=hours))
        idempotency.delete_expired()

    send(api)
    wait(hours=23.9)
    assert send(api).status_code == 409
    wait(hours=0.1)
    assert not IdempotencyKey.objects.exists()
    assert send(api, max_tokens=5).status_code == 200


def admit(person):
    fields = person.facts()
    attempt = idempotency.attempt("salt", "key", fields["request_id"], "/v1/chat/completions", b"{}")
    return Admit(person.organisation.wallet_id, fields, 1, 10**6, attempt)


def statuses(*changes):
    return [each.status if isinstance(each, DraftlineError) else "done" for each in commit(changes)]


def test_requests_that_share_one_commit_see_each_other(owner):
    owner.give("1")
    first, wallet_id = admit(owner), owner.organisation.wallet_id
    assert statuses(first, admit(owner)) == ["done", 409]
    assert statuses(first) == ["done"]  # again, as after a commit whose answer was lost
    second = admit(owner)
    assert statuses(second, Settle(wallet_id, {**first.fields, "outcome": "failed"})) == ["done", "done"]
    assert statuses(admit(owner), Settle(wallet_id, second.fields)) == [409, "done"]


def test_a_request_whose_gateway_died_runs_again_once_its_lease_has_lapsed(owner):
    owner.give("1")
    assert statuses(admit(owner)) == ["done"]
    Hold.objects.update(lease_ends_at=F("lease_ends_at") - timedelta(minutes=1))
    assert statuses(admit(owner)) == ["done"]


@pytest.mark.parametrize("header", ["x-client-request-id", "x-request-id"])
def test_a_clients_own_id_is_on_the_receipt_and_finds_it(api, owner, header):
    api.chat()
    ours = api.post(json.dumps(CHAT.body()), **{header: "Auftrag 7 für Zoë".encode()}).headers["x-request-id"]
    assert api.get("/v1/generation", id=ours)["client_request_id"] == "Auftrag 7 für Zoë"
    found = owner.browser.get("/api/v1/requests", {"q": "Auftrag 7 für Zoë"}).json()["data"]
    assert [row["request_id"] for row in found] == [ours]
    assert [row[-5] for row in exports.rows(owner.organisation, Receipt.objects.all())] == ["Auftrag 7 für Zoë", ""]


def test_a_long_id_is_shortened_and_still_found(api, owner):
    api.post(json.dumps(CHAT.body()), **{"x-client-request-id": "a" * 2000})
    assert len(Receipt.objects.get().client_request_id) == 512
    assert len(owner.browser.get("/api/v1/requests", {"q": "a" * 2000}).json()["data"]) == 1


def test_a_retry_is_told_of_its_charge_even_if_it_could_not_run_again(api):
    first = api.sdk().responses.create(model="tiny", input="Start")
    assert send(api, RESPONSES, previous_response_id=first.id).status_code == 200
    api.sdk().responses.delete(first.id)
    assert send(api, RESPONSES, previous_response_id=first.id).status_code == 409
    assert send(api, RESPONSES, input=5).status_code == 422
    assert send(api, RESPONSES, key="new", previous_response_id=first.id).status_code == 400
