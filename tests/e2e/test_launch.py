"""A launch on the real model, from a private trial to the month's statement. It begins last month."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
import time_machine
from allauth.account.models import EmailAddress
from django.db import connection
from django.test import Client

from draftline.catalogue import announcements
from draftline.catalogue.models import Model
from draftline.fleet import probe
from draftline.outbox import notices
from draftline.statements import issuing
from draftline.statements.models import Issued
from draftline.usage import rollups
from draftline_billing.models import LedgerEntry, Redemption
from draftline_billing.money import to_usd
from tests.platform.gateway.conftest import gateway  # noqa: F401
from tests.platform.payments.conftest import shop, stand_in  # noqa: F401
from tests.support.calls import HELLO, Api, answer
from tests.support.commands import run, run_json, running
from tests.support.past import LAST_MONTH
from tests.support.statements import pdf_text, section, total
from tests.support.waiting import free_port, wait_until
from tests.web.reading import element, submit
from tests.web.test_own_site import smtp  # noqa: F401

MODEL = "smollm2-135m"


@pytest.fixture
def operator(transactional_db, settings):
    """The environment in which `draftline` works on this test's database."""
    if connection.vendor != "sqlite":
        pytest.skip("PostgreSQL's clock cannot be set back.")
    return {**os.environ, "DRAFTLINE_DATA_DIR": str(settings.DATA_DIR)}


@pytest.fixture
def worker(operator):
    port = free_port()
    with running(operator, "worker", "--port", port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        process.url = f"http://127.0.0.1:{port}"
        wait_until(lambda: probe.served_models(process.url), "the worker", seconds=240)
        yield process


@contextmanager
def traffic(api, answers):
    def call():
        while not stop.wait(0.5):
            answers.append(answer(api.chat(model=MODEL, max_tokens=8, stream=len(answers) % 2 == 0)))

    stop, thread = threading.Event(), threading.Thread(target=call)
    thread.start()
    try:
        yield
        wait_until(lambda: len(answers) > 2, "some traffic", seconds=60)
    finally:
        stop.set()
        thread.join()


def sign_up(number, smtp):  # noqa: F811
    browser = Client(REMOTE_ADDR=f"10.0.{number}.1")
    form = browser.get("/signup?promo=LAUNCH", follow=True)
    fields = {"email": f"user{number}@gmail.com", "password1": "a long password", "promo": "LAUNCH"}
    browser.post("/accounts/signup/", {**fields, "accepts": element(form, "id_accepts")["value"]})
    [link] = [word for word in smtp.received[-1].get_content().split() if "/confirm-email/" in word]
    browser.post(link)
    return browser


@pytest.mark.model
@pytest.mark.timeout(900)
@pytest.mark.parametrize("sign_ups", [20, pytest.param(200, marks=pytest.mark.repeat)])
def test_the_launch(sign_ups, operator, worker, gateway, shop, smtp, staff, stranger, settings, tmp_path):  # noqa: F811
    def admin(*arguments):
        return run_json(operator, "admin", *arguments)

    customer, month, answers = shop.owner, f"{LAST_MONTH:%Y-%m}", []
    api, outsider = Api(gateway.url, customer.secret), Api(gateway.url, stranger.secret)
    with time_machine.travel(LAST_MONTH + timedelta(days=2)) as clock:
        seller = {"name": "Two Servers", "legal_name": "Two Servers GmbH", "address": "Weg 1\nKöln", "tax_id": "DE123"}
        assert staff.browser.patch("/api/v1/site", seller, "application/json").status_code == 200
        submit(staff.browser, "/console/site/legal/terms/", text="Be kind.")
        admin("add-worker", worker.url, "--pool", "gpu")
        admin("set-pool", "gpu", "--gpu-hour-cost", "2.50")
        terms = ["--input-price", "0.1234567", "--cached-input-price", "0.03", "--output-price", "777.7777777"]
        admin(
            "add-model", MODEL, "--pool", "gpu", *terms, "--context-length", 2048, "--private-to", customer.user.email
        )
        Model.objects.get().price_changes.update(starts_at=LAST_MONTH)  # the command's clock was not set back
        customer.give("0.01")
        answers.append(
            wait_until(lambda: (it := answer(api.chat(model=MODEL, max_tokens=8))).usage and it, "the model")
        )
        counted = outsider.post(json.dumps({"model": MODEL, "messages": HELLO}), "/v1/messages/count_tokens")
        assert (counted.status_code, outsider.chat(model=MODEL).status_code) == (404, 402)  # it has no credit

        plan = ["--concurrency", "1,2", "--max-tokens", 12, "--tool-calls", 1, "--min-valid", 0, "--min-speed", 0]
        checked = run_json(
            operator, "pool", "check", "gpu", *plan, "--max-first-token", 99, "--plot", tmp_path / "a.svg"
        )
        best = checked["report"]["recommended"]
        assert best["acceptance_length"] > 1 and best["cost_per_million"] > 0 and len(checked["report"]["calls"]) == 2
        assert "Requests at once" in (tmp_path / "a.svg").read_text()
        admin("set-model", MODEL, "--public")
        admin("create-promo", "LAUNCH", "--credit", 5, "--max-per-domain", 3, "--max-per-network", 3)
        assert [each["id"] for each in outsider.get("/v1/models")] == [MODEL]

        EmailAddress.objects.create(user=customer.user, email=customer.user.email, verified=True, primary=True)
        settings.STRIPE_INVOICES = True
        customer.browser.post("/credits/", {"code": "LAUNCH"})
        shop.buy("20")
        shop.hear()
        with traffic(api, answers):
            newcomer = [sign_up(number, smtp) for number in range(sign_ups)][-1]
        assert newcomer.get("/api/v1/credits").json()["data"]["balance"] == 5
        assert Redemption.objects.count() == sign_ups + 1

        rise = {"starts_at": (LAST_MONTH + timedelta(days=14)).isoformat(), "output_price": "999.9999999"}
        staff.browser.post(f"/api/v1/models/{Model.objects.get().pk}/prices", rise, "application/json")
        rollups.roll_up()
        announcements.sweep()
        notices.send_due()
        assert smtp.received[-1]["subject"] == f"[Two Servers] The prices of {MODEL} rise on {month}-15"
        clock.shift(timedelta(days=13))
        risen = customer.organisation.receipts.filter(output_price_nanos=999_999_999_900)
        with traffic(api, answers):
            wait_until(risen.exists, "the gateway to have read the new price")
        buyer = {"legal_name": "Käufer AG", "address": "Zürich", "tax_id": "CHE-1", "contacts": ["finance@example.com"]}
        assert customer.browser.patch("/api/v1/billing-details", buyer, "application/json").status_code == 200

    while Issued.objects.count() <= sign_ups:
        issuing.sweep()
    for _ in range(2):
        notices.send_due()
    [message] = [each for each in smtp.received if each["to"] == "finance@example.com"]
    pdf, table = (each.get_payload(decode=True) for each in message.iter_attachments())
    charges = section(table, "charges")
    ledger = LedgerEntry.objects.filter(wallet=customer.organisation.wallet_id, kind="charge")
    charged = -to_usd(sum(entry.amount_nanos for entry in ledger))
    assert total(charges, "amount") == charged == sum(each.usage["cost"] for each in answers)
    assert total(charges, "rounded") == round(charged, 2) and charges[-1]["description"] == "Rounding to cents"
    assert [row["price_per_million"] for row in charges if row["kind"] == "output"] == ["777.7777777", "999.9999999"]
    assert all(words in pdf_text(pdf) for words in ("Two Servers GmbH", "DE123", "Käufer AG", f"Total {charged:.9f}"))
    [payment] = section(table, "credit_bought")
    customer.browser.force_login(customer.user)
    assert customer.browser.get(urlsplit(payment["link"])._replace(netloc="", scheme="").geturl()).url.endswith(
        "/invoice"
    )
    assert run(operator, "audit").returncode == 0
