"""Stored Responses: going on from one, reading and deleting it, and who cannot."""

import asyncio
import json
import logging
from datetime import timedelta

import openai
import pytest
from django.db import connection
from django.db.models import F, Sum

from draftline.core import request_ids
from draftline.core.logs import JsonFormatter
from draftline.stored_responses import stores, turns
from draftline.stored_responses.models import Store, StoredTurn
from draftline.teams import closing
from draftline.tuning import consent
from draftline.tuning.models import Exchange
from draftline.usage.models import Refusal
from tests.support.calls import Api
from tests.support.formats import RESPONSES
from tests.support.formats import turns as turns_sent
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres
QUESTION = {"role": "user", "content": "Which city?"}


@pytest.fixture
def responses(api, worker):
    worker.script.text = "An answer"
    yield api.sdk().responses
    stored = StoredTurn.objects.aggregate(size=Sum("size", default=0))
    assert Store.objects.aggregate(size=Sum("size", default=0)) == stored


def said(worker):
    return [(role, text) for role, text, *_ in turns_sent(worker)]


def reference(item):
    return {"type": "item_reference", "id": item.id}


def refusal(api, **fields):
    reply = RESPONSES.ask(api, **fields)
    return reply.status, reply.error["code"], reply.error["param"]


def age(days):
    StoredTurn.objects.update(created_at=F("created_at") - timedelta(days=days))


def test_a_follow_up_has_the_earlier_turns_with_their_calls_but_only_its_own_instructions(responses, worker, stream):
    def create(**fields):
        answer = responses.create(model="tiny", tools=[RESPONSES.tool], stream=stream, **fields)
        return list(answer)[-1].response if stream else answer

    worker.script.calls, worker.script.reasoning_tokens = [("weather", '{"city": "Oslo"}')], 1
    first = create(input="Is it cold?", instructions="Be brief.")
    worker.script.calls, call = [], first.output[-1]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Snow"}
    second = create(input=[result], previous_response_id=first.id)
    third = create(input="Thanks", previous_response_id=second.id, instructions="Be kind.")
    assert turns_sent(worker) == [
        ("system", "Be kind.", None, [], None),
        ("user", "Is it cold?", None, [], None),
        ("assistant", "An answer", "hmm ", [("weather", '{"city": "Oslo"}')], None),
        ("tool", "Snow", None, [], call.call_id),
        ("assistant", "An answer", "hmm ", [], None),
        ("user", "Thanks", None, [], None),
    ]
    assert (third.store, third.previous_response_id) == (True, second.id)
    assert responses.retrieve(first.id).to_dict() == first.to_dict()
    assert max(len(each.id) for each in (third, *third.output)) <= 64


def test_two_follow_ups_of_one_turn_do_not_see_each_other(responses, worker):
    first = responses.create(model="tiny", input="Start")
    for text in ("Left", "Right"):
        responses.create(model="tiny", input=text, previous_response_id=first.id)
    assert said(worker) == [("user", "Start"), ("assistant", "An answer"), ("user", "Right")]


def test_a_reference_stands_for_a_stored_item_of_the_output_or_the_input(responses, worker):
    first = responses.create(model="tiny", input="Start")
    [asked] = responses.input_items.list(first.id).data
    responses.create(model="tiny", input=[reference(asked), {"id": first.output[0].id}, QUESTION])
    assert said(worker) == [("user", "Start"), ("assistant", "An answer"), ("user", "Which city?")]


def test_logprobs_come_back_with_their_response(responses):
    first = responses.create(model="tiny", input="Start", top_logprobs=2)
    assert first.output[0].content[0].logprobs
    assert responses.retrieve(first.id).to_dict() == first.to_dict()


def test_the_input_is_listed_in_pages_with_the_earlier_turns(responses):
    first = responses.create(model="tiny", input="Start")
    second = responses.create(model="tiny", input=[QUESTION], previous_response_id=first.id)
    listed = [(each.role, each.content[0].text) for each in responses.input_items.list(second.id, limit=2, order="asc")]
    assert listed == [("user", "Start"), ("assistant", "An answer"), ("user", "Which city?")]
    page = responses.input_items.list(second.id, limit=1, include=["reasoning.encrypted_content"])
    assert (page.data[0].content[0].type, page.data[0].content[0].text) == ("input_text", "Which city?")
    assert page.has_more
    with pytest.raises(openai.BadRequestError, match="`after`"):
        responses.input_items.list(second.id, after="msg_unknown")


@pytest.mark.parametrize("style", ["previous_response_id", "references", "whole items"])
def test_a_turn_takes_the_same_room_however_long_its_conversation(responses, style):
    sent, last = [], None
    for number in range(12):
        sent.append({"role": "user", "content": f"{number:02} " * 200})
        is_chained = style == "previous_response_id"
        fields = {"input": sent[-1:], "previous_response_id": last and last.id} if is_chained else {"input": sent}
        last = responses.create(model="tiny", **fields)
        sent += [reference(item) if style == "references" else item.to_dict() for item in last.output]
    _, second, *_, twelfth = StoredTurn.objects.order_by("pk").values_list("size", flat=True)
    assert twelfth == pytest.approx(second, abs=30)
    listed = [each.content[0].text[:2] for each in responses.input_items.list(last.id, order="asc")]
    assert listed[::2] == [f"{number:02}" for number in range(12)]
    assert listed[1::2] == ["An"] * 11


def test_a_history_that_was_edited_is_stored_as_it_was_sent(responses):
    first = responses.create(model="tiny", input=[{"role": "user", "content": "Start"}])
    second = responses.create(model="tiny", input=[QUESTION, reference(first.output[0]), QUESTION])
    assert responses.input_items.list(second.id, order="asc").data[0].content[0].text == "Which city?"


def test_nothing_that_the_operator_has_holds_the_text_or_a_secret(api, responses, worker, owner, caplog):
    caplog.set_level(logging.DEBUG, "draftline")
    worker.script.text = "Marmalade"
    first = responses.create(model="tiny", input="Porcupine", instructions="Xylophone", metadata={"a": "Quince"})
    headers = dict.fromkeys(("idempotency-key", "x-client-request-id", "x-draftline-tag"), first.id)
    fields = {"previous_response_id": first.id, "user": first.id, "extra_headers": headers}
    second = responses.create(model="tiny", input="More", **fields)
    assert api.get("/v1/generation", id=first.id)["id"] == first.id[:37]
    assert responses.delete(second.id) is None
    assert refusal(api, previous_response_id=second.id)[0] == 400
    wait_until(Refusal.objects.exists, "the refusal to be written")
    logging.getLogger("draftline").error("Internal Server Error: /v1/responses/%s", first.id)

    with connection.cursor() as cursor:
        rows = []
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            rows += [[bytes(v) if isinstance(v, memoryview) else v for v in row] for row in cursor.fetchall()]
    logs = [JsonFormatter().format(record) for record in caplog.records if record.name.startswith("draftline")]
    everything = repr([rows, logs])
    assert first.id[:37] in repr(rows)
    assert first.id[:37] in repr(logs)
    secrets = [request_ids.parse(each.id).secret for each in (first, second)]
    assert [text for text in ("Porcupine", "Xylophone", "Quince", "Marmalade", *secrets) if text in everything] == []


def test_an_id_opens_nothing_without_its_secret_or_for_another_organisation(api, responses, stranger, worker):
    first = responses.create(model="tiny", input="Start")
    stranger.give("1")
    other, item = Api(api.url, stranger.secret), first.output[0].id
    for caller, response_id, item_id in (
        (other, first.id, item),
        (api, first.id[:37], item[:36] + item[-4:]),
        (api, first.id[:37] + "a" * 24, item[:36] + "a" * 24 + item[-4:]),
        (api, "resp_unknown", item[:-1] + "9"),
        (api, "resp_%00", ["no", "id"]),
    ):
        not_found = 400, "previous_response_not_found", "previous_response_id"
        assert refusal(caller, previous_response_id=response_id) == not_found
        assert refusal(caller, input=[QUESTION, {"id": item_id}]) == (404, "not_found", "input[1]")
        theirs = caller.sdk().responses
        for call in (theirs.retrieve, theirs.delete, theirs.input_items.list):
            with pytest.raises(openai.NotFoundError):
                call(response_id)
    assert (len(worker.requests), other.balance()) == (1, 1)
    assert responses.retrieve(first.id).output_text == "An answer"


def test_deleting_a_turn_ends_the_conversations_through_it_and_says_so(api, responses):
    first = responses.create(model="tiny", input="Start")
    second = responses.create(model="tiny", input="More", previous_response_id=first.id)
    responses.delete(first.id)
    assert "An earlier turn" in RESPONSES.ask(api, previous_response_id=second.id).error["message"]
    assert responses.retrieve(second.id).output_text == "An answer"


def test_a_turn_expires_and_more_days_do_not_bring_it_back(api, responses, owner):
    first = responses.create(model="tiny", input="Start")
    age(days=29)
    assert responses.retrieve(first.id).id == first.id
    age(days=1)
    assert refusal(api, previous_response_id=first.id)[1] == "previous_response_not_found"
    recent = responses.create(model="tiny", input="Start")
    stores.delete_expired()
    assert [each.request_id[4:] for each in StoredTurn.objects.all()] == [recent.id[5:37]]

    stores.choose(owner.member, days=1)
    Store.objects.update(kept_from=None)
    age(days=2)
    stores.choose(owner.member, days=30)
    assert not StoredTurn.objects.exists()


def test_store_false_keeps_nothing_but_can_go_on_from_what_is_stored(api, responses, worker):
    first = responses.create(model="tiny", input="Start")
    second = responses.create(model="tiny", input="More", previous_response_id=first.id, store=False)
    assert (second.store, len(said(worker)), StoredTurn.objects.count()) == (False, 3, 1)
    assert refusal(api, previous_response_id=second.id)[1] == "previous_response_not_found"


def test_with_the_switch_off_requests_are_answered_and_a_follow_up_is_told_of_it(api, responses, owner):
    stores.choose(owner.member, days=None)
    first = responses.create(model="tiny", input="Start", store=True)
    assert (first.store, StoredTurn.objects.count()) == (False, 0)
    for fields in ({"previous_response_id": first.id}, {"input": [reference(first.output[0])]}):
        assert f"“Store responses” at {api.url}/privacy/" in RESPONSES.ask(api, **fields).error["message"]
    with pytest.raises(openai.NotFoundError, match="Store responses"):
        responses.retrieve(first.id)


def test_a_full_store_refuses_only_those_who_rely_on_it_and_loses_nothing(api, responses, settings, owner):
    settings.STORED_RESPONSES_MIB = 1
    first = responses.create(model="tiny", input="Start", metadata={"padding": "x" * (1 << 20)})
    wait_until(lambda: not responses.create(model="tiny", input="Start").store, "the gateway to see it")
    for fields in ({"store": True}, {"previous_response_id": first.id}):
        assert refusal(api, **fields) == (400, "storage_full", "store")
    assert RESPONSES.ask(api, previous_response_id=first.id, store=False).status == 200
    responses.delete(first.id)
    wait_until(lambda: responses.create(model="tiny", input="Start").store, "room again")


def test_an_answer_that_could_not_be_stored_says_so(responses, monkeypatch):
    monkeypatch.setattr(stores, "add", lambda turn: 1 / 0)
    answer = responses.create(model="tiny", input="Start")
    assert (answer.output_text, answer.store) == ("An answer", False)


def test_a_failed_request_stores_nothing(api, responses, worker):
    worker.script.pause_after, worker.script.then = 1, b""
    assert RESPONSES.ask(api).status == 502
    assert not StoredTurn.objects.exists()


def test_what_a_request_refers_to_has_a_limit(api, responses, monkeypatch):
    first = responses.create(model="tiny", input="Start")
    second = responses.create(model="tiny", input="x" * 3000, previous_response_id=first.id)
    monkeypatch.setattr(turns, "MAX_READ_BYTES", 3000)
    assert refusal(api, previous_response_id=second.id) == (413, "request_too_large", "previous_response_id")
    assert refusal(api, input=[reference(first.output[0])] * 100) == (413, "request_too_large", "input")


def test_only_an_owner_sets_the_days_or_empties_the_store(responses, owner, developer):
    path, as_json = "/api/v1/stored-responses", {"content_type": "application/json"}
    responses.create(model="tiny", input="Start")
    shown = developer.browser.get(path).json()["data"]
    assert shown == {"days": 30, "responses": 1, "size_bytes": StoredTurn.objects.get().size, "quota_bytes": 256 << 20}
    assert developer.browser.put(path, json.dumps({"days": 7}), **as_json).status_code == 403
    assert developer.browser.delete(path).status_code == 403
    assert owner.browser.put(path, json.dumps({"days": 31}), **as_json).status_code == 400
    assert owner.browser.put(path, json.dumps({"days": 7}), **as_json).json()["data"] == shown | {"days": 7}
    assert owner.browser.delete(path).status_code == 204
    assert not StoredTurn.objects.exists()


def test_they_go_when_their_organisation_closes(responses, owner):
    responses.create(model="tiny", input="Start")
    closing.close_organisation(owner.member)
    assert not StoredTurn.objects.exists()


def test_a_reference_means_the_stored_item_and_not_a_later_copy_that_was_edited(responses, worker):
    for _ in range(8):  # the ids, and so any order of them, are random
        first = responses.create(model="tiny", input="Start")
        edited = {"id": first.output[0].id, "role": "assistant", "content": "Edited"}
        second = responses.create(model="tiny", input=[edited, QUESTION])
        responses.create(model="tiny", input=[reference(first.output[0]), QUESTION, reference(second.output[0])])
        assert said(worker)[0] == ("assistant", "An answer")


def test_repeating_a_reference_does_not_get_round_the_limit_on_values(api, responses):
    first = responses.create(model="tiny", input=[{"type": "function_call_output", "output": [""] * 40_000}])
    item = {"id": first.id.replace("resp_", "in_") + "0000"}
    assert RESPONSES.ask(api, input=[item, item]).status == 200
    assert refusal(api, input=[item] * 20) == (413, "request_too_large", "input")


def test_what_could_not_be_read_back_is_not_stored_and_anything_stored_can_be_deleted(responses, monkeypatch):
    nested = json.loads("[" * 61 + "]" * 61)
    assert responses.create(model="tiny", input=[{**QUESTION, "other": nested}]).store is False
    stored = responses.create(model="tiny", input="Start")
    monkeypatch.setattr(turns, "MAX_READ_BYTES", 1)
    responses.delete(stored.id)
    assert not StoredTurn.objects.exists()


def test_keeping_traffic_does_not_make_stored_turns_readable(responses, owner, monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0)
    first = responses.create(model="tiny", input="Porcupine")
    consent.choose(owner.organisation, owner.user, days=7)
    responses.create(model="tiny", input="More", previous_response_id=first.id)
    responses.create(model="tiny", input=[reference(first.output[0]), QUESTION])
    responses.create(model="tiny", input="Whole")
    assert [json.loads(bytes(each.request))["messages"][0]["content"] for each in Exchange.objects.all()] == ["Whole"]


def test_an_answer_that_was_paid_for_is_sent_even_if_the_server_stops_as_it_is_stored(responses, monkeypatch):
    monkeypatch.setattr(turns, "seal", lambda *arguments: asyncio.current_task().cancel() and StoredTurn())
    monkeypatch.setattr(stores, "add", lambda turn: True)
    answer = responses.create(model="tiny", input="Start")
    assert (answer.output_text, answer.store) == ("An answer", False)
