"""A file is checked before anything is charged."""

import gzip
import json

import openai
import pytest
from django.utils import timezone

from draftline.batches import batches as rules
from draftline.batches import checking, reading
from draftline.batches.models import Batch, Line
from draftline.catalogue import offers
from draftline.files import storing
from draftline.files.models import File
from draftline.usage.models import Receipt
from tests.support.batches import CHAT, chats, jsonl, line, submit
from tests.support.calls import Api
from tests.support.other_kinds import other_kinds_on_offer

CLEAN = jsonl([line("één"), line("二")])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        ("\n \t\n" + CLEAN.replace("\n", "  \n\n")).encode(),
        CLEAN.rstrip().encode(),
        b"".join(each.encode("utf-8-sig") for each in CLEAN.splitlines(keepends=True)),
        CLEAN.replace("\n", "\r\n").encode() + b"\x1a",
        CLEAN.replace('"POST"', '"post"').replace(CHAT, "v1/chat/completions/").encode(),
    ],
    ids=["windows", "powershell", "old mac", "blank lines", "no last break", "joined", "joined by copy", "typed"],
)
def test_a_file_as_people_save_it_gives_what_a_clean_one_does(customer, worker, content):
    assert [each["custom_id"] for each in customer.answers(customer.run(content))] == ["één", "二"]
    assert {body["messages"][0]["content"] for _, body in worker.requests} == {"één", "二"}


@pytest.mark.postgres
def test_each_bad_line_is_named_with_its_cause_and_nothing_runs(customer, worker):
    offers.offer_model("other", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=8192)
    bad = [
        ('{"custom_id": "cut", "body": {', "invalid_json_line", "not valid JSON"),
        ("custom_id,prompt", "invalid_json_line", "no JSON object"),
        (line("good"), "duplicate_custom_id", "Line 1 has the same"),
        ({"model": "tiny", "messages": []}, "missing_required_parameter", "no `custom_id`"),
        (line(7), "invalid_request", "in quotes"),
        (line("a\0"), "invalid_request", "no NUL"),
        (line("x" * 513), "invalid_request", "512 characters"),
        ({**line("get"), "method": "GET"}, "invalid_method", "POST"),
        ({**line("route"), "url": "/v1/embeddings"}, "invalid_url", CHAT),
        ({"custom_id": "bare"}, "missing_required_parameter", "needs a `body`"),
        (line("hot", temperature=9), "invalid_request", "`temperature`"),
        (line("streamed", stream=True), "unsupported_parameter", "Leave `stream` out"),
        (line("unknown", model="gpt\0"), "model_not_found", "no model named"),
        (line("second", model="other"), "mismatched_model", "names tiny"),
        (line("kind", model="all-minilm-l6-v2"), "wrong_route", "/v1/embeddings"),
        (line("relaxed", speculation={"mode": "relaxed", "top_k": 2}), "unsupported_parameter", "cannot honour"),
        (
            '{"custom_id": "nul", "body": {"model": "tiny", "speculation": {"\\u0000": 1}}}',
            "invalid_request",
            "unknown",
        ),
        ('{"custom_id": "deep", "body": ' + "[" * 5000, "invalid_json_line", "nested"),
    ]
    content = jsonl([line("good"), "", *(each for each, _, _ in bad)]).encode() + '{"custom_id": "é"}'.encode("cp1252")
    with other_kinds_on_offer():
        batch = customer.run(content)
    expected = [*((code, cause) for _, code, cause in bad), ("invalid_json_line", "not valid UTF-8")]
    assert (batch.status, batch.output_file_id) == ("failed", None) and batch.failed_at
    assert [(each.line, each.code) for each in batch.errors.data] == list(enumerate((c for c, _ in expected), 3))
    assert [
        each.message for each, (_, cause) in zip(batch.errors.data, expected, strict=True) if cause not in each.message
    ] == []
    assert batch.errors.data[10].param == "body.temperature"
    assert not (worker.requests or Receipt.objects.exists() or Line.objects.exists())


def test_the_error_file_has_the_faults_past_the_first_hundred(customer):
    batch = customer.run([*chats(600), *chats(150, "bad", max_tokens=0)])
    assert len(batch.errors.data) == 100 and not Line.objects.exists()
    errors = customer.errors(batch)
    assert [(each["custom_id"], each["error"]["line"]) for each in errors] == [
        (f"bad-{n}", 601 + n) for n in range(150)
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"{}\n" * (reading.MAX_REQUESTS + 1), "over 50,000 requests"),
        (b"\n" * 600_000, "with the blank ones"),
        (b"\xef\xbb\xbf\r\n\r\n", "no requests"),
        (json.dumps(chats(2)).encode(), "holds an array"),
        (json.dumps(chats(2), indent=2).encode(), "holds an array"),
        (json.dumps(line("a"), indent=2).encode(), "over several lines"),
        (gzip.compress(CLEAN.encode(), mtime=0), "compressed"),
        (b"\xff\xfe{\x00\x00\xd8a\x00", "not text"),
        (b'{"custom_id": "' + b"a" * (17 << 20) + b'"}\n', "over 16 MiB"),
    ],
    ids=["too many", "blank", "empty", "an array", "an indented array", "indented", "gzip", "binary", "long line"],
)
def test_a_file_that_is_wrong_as_a_whole_has_one_fault(customer, content, cause):
    [fault] = customer.start(content).errors.data
    assert cause in fault.message


def test_a_bad_item_of_a_response_is_found_too(customer):
    url = "/v1/responses"
    lines = [line("a", url, input=[]), line("b", url, input="Hi", previous_response_id="resp_1", stream=True)]
    assert [each.param for each in customer.start(lines, url).errors.data] == ["body.input", "body.stream"]


@pytest.mark.postgres
def test_a_file_that_is_deleted_at_once_is_hidden_and_is_erased_when_its_batch_has_read_it(customer):
    batch = submit(customer.sdk, chats(2))
    name = File.objects.get().storage_name
    customer.sdk.files.delete(batch.input_file_id)
    storing.delete_expired()
    assert customer.sdk.files.list().data == []
    checking.check_all()
    storing.delete_expired()
    assert not (File.objects.exists() or storing.storage().exists(name))
    assert customer.ended(batch).request_counts.completed == 2


def test_a_file_that_the_storage_has_lost_fails_its_batch(customer):
    batch = submit(customer.sdk, chats(2))
    storing.storage().delete(File.objects.get().storage_name)
    checking.check_all()
    assert "deleted" in customer.ended(batch).errors.data[0].message


def test_a_batch_that_is_never_checked_expires(customer):
    batch = submit(customer.sdk, chats(2))
    Batch.objects.update(expires_at=timezone.now())
    assert customer.ended(batch).status == "expired"


@pytest.mark.postgres
def test_a_check_that_is_cut_short_starts_again(customer, monkeypatch):
    store = checking._store
    with monkeypatch.context() as patched:
        patched.setattr(checking, "_store", lambda *given: store(*given) or 1 / 0)
        batch = customer.start(chats(3))
    assert batch.status == "validating" and Line.objects.count() == 3
    checking.check_all()
    assert len(customer.answers(customer.ended(batch))) == Receipt.objects.count() == 3


def test_another_organisations_file_and_batch_are_not_found(customer, gateway, stranger):
    batch, theirs = customer.run(chats(1)), Api(gateway.url, stranger.secret).sdk()
    for attempt in (
        lambda: theirs.batches.create(input_file_id=batch.input_file_id, endpoint=CHAT, completion_window="24h"),
        lambda: theirs.batches.retrieve(batch.id),
        lambda: theirs.batches.cancel(batch.id),
        lambda: theirs.batches.list(after=batch.id),
        lambda: theirs.files.content(batch.output_file_id),
    ):
        with pytest.raises(openai.NotFoundError):
            attempt()
    assert theirs.batches.list().data == []


def test_a_bad_field_is_refused_by_name(customer, monkeypatch):
    done = customer.run(chats(1))
    good = {"input_file_id": done.input_file_id, "endpoint": CHAT, "completion_window": "24h"}
    for name, value in (
        ("endpoint", "/v1/messages/count_tokens"),
        ("completion_window", "1h"),
        ("input_file_id", done.output_file_id),
        ("metadata", {"count": 1}),
        ("metadata", {str(number): "" for number in range(17)}),
        ("output_expires_after", {"anchor": "created_at", "seconds": 60}),
    ):
        with pytest.raises(openai.BadRequestError) as refused:
            customer.sdk.batches.create(**{**good, name: value})
        assert refused.value.param == name
    monkeypatch.setattr(rules, "MAX_OPEN", 1)
    customer.sdk.batches.create(**good)
    with pytest.raises(openai.RateLimitError, match="have not ended"):
        customer.sdk.batches.create(**good)
