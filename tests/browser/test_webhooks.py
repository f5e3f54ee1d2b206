from concurrent.futures import ThreadPoolExecutor

from django.db import connections
from playwright.sync_api import expect

from draftline.outbox.webhooks import events, sending
from tests.e2e.visits import follow, press
from tests.support.receivers import names, receiver  # noqa: F401 - fixtures


def send_due():
    with ThreadPoolExecutor(1) as thread:  # Playwright keeps an event loop in this one
        thread.submit(sending.send_due).result()
        thread.submit(connections.close_all)


def test_a_developer_adds_an_endpoint_and_watches_a_test_arrive(owner, visit, check, receiver):  # noqa: F811
    page = visit(owner, "/webhooks/")
    expect(page.get_by_role("link", name="Webhooks", exact=True)).to_be_in_viewport()
    page.get_by_label("URL").fill(f"{receiver.url}/hooks/{'draftline' * 9}")
    page.get_by_label("batch.completed").check()
    page.get_by_label("balance.low").check()
    press(page, "Add endpoint")
    expect(page.locator("#secret")).to_contain_text("whsec_")
    check(page, "webhooks")

    receiver.answers[f"/hooks/{'draftline' * 9}"] = 503, {"retry-after": "600"}
    events.publish(owner.organisation.pk, "batch.completed", {"id": f"batch_{'0' * 32}"}, key="batch")
    send_due()
    receiver.answers.clear()
    follow(page, "send a test")
    press(page, "Send a test")
    send_due()
    expect(page.locator("#deliveries")).to_contain_text("Delivered")
    page.locator("#deliveries summary").last.click()
    expect(page.locator("#deliveries details[open]")).to_contain_text("It answered 503.")
    check(page, "webhook-log")

    page.set_viewport_size({"width": 768, "height": 800})
    assert page.locator(".tabs").evaluate("tabs => tabs.scrollWidth <= tabs.clientWidth")
