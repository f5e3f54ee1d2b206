import io
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from draftline.batches import batches, checking
from draftline.batches.models import Batch
from draftline.files import storing
from draftline.files.models import File
from draftline.keys import api_keys
from tests.platform.files.conftest import folder  # noqa: F401
from tests.platform.files.test_files_api import stored
from tests.support.batches import CHAT, chats, jsonl
from tests.web.reading import element, elements, once, text

TWO = jsonl(chats(2))


def start(person, content=TWO, name="requests.jsonl", **fields):
    form = {"once": once(person.browser.get("/batches/")), "endpoint": "", "key": person.key.pk}
    return person.browser.post(
        "/batches/", {**form, "file": SimpleUploadedFile(name, content.encode()), **fields}, follow=True
    )


def row_of(person, **changes):
    Batch.objects.update(**changes)
    return text(person.browser.get("/batches/"), Batch.objects.get().public_id)


def result_file(person, name="results.jsonl"):
    file = storing.put(person.organisation.pk, io.BytesIO(b"answers\n"), name, File.Purpose.BATCH_OUTPUT)
    storing.publish(file)
    return file


@pytest.mark.parametrize(
    ("content", "chosen", "endpoint"),
    [
        ('\ufeff\r\n{"url": "v1/Responses/"}\r\n', "", "/v1/responses"),
        ('{"url": "/v1/embeddings"}\n' * 200_000, "", "/v1/embeddings"),
        ('{"url": "/v1/embeddings"}', "/v1/rerank", "/v1/rerank"),
        ('{"custom_id": "a"}', "", CHAT),
        ('{"url": "/v1/models"}', "", CHAT),
        ("a,b", "", CHAT),
        ("\n", "", CHAT),
    ],
    ids=["typed", "large", "chosen", "no url", "no route", "no JSON", "blank"],
)
def test_the_route_is_the_files_own_unless_one_is_chosen(owner, content, chosen, endpoint):
    start(owner, content, endpoint=chosen)
    assert Batch.objects.get().endpoint == endpoint
    with storing.opened(File.objects.get()) as kept:
        assert kept.read() == content.encode()


def test_the_example_of_the_empty_page_makes_a_batch_that_runs(owner, model):
    page = owner.browser.get("/batches/")
    assert "stores this file and its results for 30 days" in text(page)
    example = text(page, "example")
    page = start(owner, example)
    assert "Checking the file" in text(page, "batches") and "requests.jsonl" in text(page, "files")
    assert "data-refreshed" in element(page, "batches-and-files")
    checking.check_all()
    assert list(Batch.objects.values_list("status", "total", "key")) == [("in_progress", 1, owner.key.pk)]


def test_a_running_batch_shows_its_progress_its_cost_and_why_it_waits(owner, model):
    start(owner)
    running = {"status": "in_progress", "total": 5000, "completed": 1200, "failed": 3, "cost_nanos": 1_250_000_000}
    row = row_of(owner, **running, lines_per_second=1)
    assert "1,200 of 5,000 answered, 3 failed $1.25 so far About 1 h 4 min left" in row
    for pace, words in {100: "Under a minute", 10: "About 7 min", 0.01: "Over a day"}.items():
        assert words in row_of(owner, lines_per_second=pace)
    row = row_of(owner, waiting_code="insufficient_quota", waiting_message="Add credit.")
    assert "Waiting" in row and "Add credit." in row and " left" not in row


def test_a_files_faults_are_named_by_line_and_can_be_downloaded(owner, model):
    start(owner, TWO + "<b>no\n" * 7, name="<i>.jsonl")
    checking.check_all()
    page, batch = owner.browser.get("/batches/"), Batch.objects.get()
    row = text(page, batch.public_id)
    assert "<i>.jsonl Failed" in row and "Line 3:" in row and "Line 8:" not in row and "There are more" in row
    assert "data-refreshed" not in element(page, "batches-and-files")
    download = owner.browser.get(element(page, f"result-{batch.error_file_id}")["href"])
    assert len(download.getvalue().splitlines()) == 7


def test_a_batch_is_cancelled_unless_it_has_ended(owner, model):
    start(owner)
    address = f"/batches/{Batch.objects.get().public_id}/cancel/"
    assert "Cancelling" in text(owner.browser.post(address, follow=True), "batches")
    Batch.objects.update(status="completed", cancelling_at=None, ended_at=timezone.now())
    assert "cannot be cancelled" in text(owner.browser.post(address, follow=True))


def test_a_batch_that_was_stopped_does_not_look_whole_or_failed(owner, model):
    start(owner)
    row = row_of(owner, status="cancelled", total=3, completed=1, failed=2, ended_at=timezone.now())
    assert "1 of 3 answered" in row and "failed" not in row
    assert b'<progress max="3" value="1"' in owner.browser.get("/batches/").content


def test_a_refusal_is_shown_and_leaves_no_file(owner, stranger, model, folder, monkeypatch):  # noqa: F811
    revoked, _ = api_keys.create(owner.organisation, "Old", owner.user)
    api_keys.revoke(revoked, owner.user)
    assert "The file is empty" in text(start(owner, ""), "id_file_error")
    assert "Choose a file" in text(start(owner, file=""), "id_file_error")
    assert "valid choice" in text(start(owner, endpoint="/v1/models"), "id_endpoint_error")
    for key in (revoked, stranger.key):
        assert "no longer works" in text(start(owner, key=key.pk), "id_key_error")
    with monkeypatch.context() as patch:
        patch.setattr(batches, "MAX_OPEN", 0)
        refused = start(owner)
    assert "have not ended" in text(refused, "id_file_error")
    assert (stored(folder), File.objects.count(), Batch.objects.count()) == ([], 0, 0)
    assert "is uploaded" in text(start(owner, once=once(refused)))


def test_a_form_that_is_sent_twice_starts_one_batch(owner, model):
    token = once(owner.browser.get("/batches/"))
    start(owner, once=token)
    assert "already started" in text(start(owner, once=token))
    assert Batch.objects.count() == File.objects.count() == 1


def test_results_are_offered_until_they_are_deleted(owner, model):
    start(owner)
    file = result_file(owner)
    ended = {"status": "completed", "total": 2, "completed": 2, "ended_at": timezone.now()}
    assert row_of(owner, **ended, output_file_id=file.public_id).endswith("Results")
    assert owner.browser.get(f"/batches/files/{file.public_id}/").getvalue() == b"answers\n"
    page = owner.browser.post(f"/batches/files/{file.public_id}/delete/", follow=True)
    assert "“results.jsonl” is deleted" in text(page) and "No longer stored" in text(page, "batches")


def test_older_files_are_on_their_own_pages(owner):
    oldest, *_ = (result_file(owner, f"{number}.jsonl") for number in range(27))
    File.objects.filter(filename="1.jsonl").update(expires_at=timezone.now() - timedelta(seconds=1))
    page = owner.browser.get("/batches/")
    assert "of 2,048 MiB used" in text(page, "quota") and oldest.public_id not in page.text
    page = owner.browser.get(element(page, "all-files")["href"])
    [older] = [each["href"] for each in elements(page) if each["tag"] == "a" and each["text"] == "Older"]
    assert text(owner.browser.get(older), f"get-{oldest.public_id}") == "0.jsonl"
    assert owner.browser.post(f"/batches/files/{oldest.public_id}/delete/", {"all": ""}).url == "/batches/files/"


@pytest.mark.parametrize(("who", "status"), [("stranger", 404), ("bookkeeper", 403)])
def test_others_reach_no_batch_and_no_file(owner, model, request, who, status):
    start(owner)
    browser, batch = request.getfixturevalue(who).browser, Batch.objects.get()
    assert browser.get(f"/batches/files/{batch.input_file_id}/").status_code == status
    assert browser.post(f"/batches/files/{batch.input_file_id}/delete/").status_code == status
    assert browser.post(f"/batches/{batch.public_id}/cancel/").status_code == status
    assert batch.public_id not in browser.get("/batches/").text


def test_the_page_says_what_is_missing(owner, settings):
    api_keys.revoke(owner.key, owner.user)
    assert "Create one first" in text(owner.browser.get("/batches/"), "new-batch")
    settings.FILES_ON = False
    page = owner.browser.get("/batches/")
    assert "DRAFTLINE_FILES_URL" in text(page, "off") and "A new batch" not in text(page)


def test_more_batches_take_no_more_queries(owner, model, queries_of):
    start(owner)
    few = queries_of(owner.browser, "/batches/")
    for _ in range(3):
        start(owner)
    assert queries_of(owner.browser, "/batches/") == few
