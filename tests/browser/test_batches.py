import json

from playwright.sync_api import expect

from draftline.batches import checking, ending
from draftline.batches.models import Batch
from tests.e2e.visits import press
from tests.support.batches import chats, jsonl
from tests.support.waiting import wait_until


def start(page, name, content):
    page.get_by_label("File of requests").set_input_files({"name": name, "mimeType": "", "buffer": content.encode()})
    press(page, "Upload and start")
    batch = page.locator(".batch", has_text=name)
    expect(batch).to_contain_text("Checking the file")
    checking.check_all()
    return batch


def test_a_file_is_uploaded_waits_for_credit_and_its_results_are_downloaded(owner, visit, check, monkeypatch):
    monkeypatch.setattr("draftline.batches.window.BLOCKED_SECONDS", 0.1)
    page = visit(owner, "/batches/")
    check(page, "batches-empty")
    start(page, "faulty.jsonl", jsonl([*chats(2), *chats(1), "{"]))
    # More than any other form may send.
    batch = start(page, "rivers.jsonl", jsonl(chats(4)) + "\n".join([" " * 1000] * 3000))
    expect(batch).to_contain_text("Waiting", timeout=30_000)
    expect(page.locator(".batch", has_text="faulty.jsonl")).to_contain_text("Line 3")
    check(page, "batches-waiting")

    owner.give("1")
    wait_until(lambda: ending.end_all() or Batch.objects.filter(status="completed"), "the batch")
    with page.expect_download() as download:
        batch.get_by_role("link", name="Results").click()
    answered = {json.loads(line)["custom_id"] for line in download.value.path().read_text().splitlines()}
    assert answered == {f"line-{number}" for number in range(4)}
    expect(batch).to_contain_text("4 of 4 answered")
    check(page, "batches-done")

    page.once("dialog", lambda question: question.accept())
    press(page, "Delete rivers.jsonl")
    expect(page.locator("#files")).not_to_contain_text("rivers.jsonl")
