"""A month on a contract, from its terms to its payment. Every figure is worked out here, and each page must show it."""

from datetime import timedelta
from decimal import Decimal

import pytest
import time_machine
from allauth.account.models import EmailAddress
from django.db import connection
from django.utils import timezone
from playwright.sync_api import expect
from typer.testing import CliRunner

from draftline.catalogue import offers
from draftline.cli.main import app
from draftline.fleet.rent import hours
from draftline.fleet.workers import adding
from draftline.gateway import lookups
from draftline.invoices import monthly
from draftline.outbox import notices
from draftline_billing.money import format_usd
from tests.e2e.test_buy_credit import pay
from tests.e2e.visits import follow
from tests.platform.payments.conftest import shop, stand_in  # noqa: F401
from tests.support.admin_commands import admin
from tests.support.calls import Api, answer
from tests.support.contracts import seen
from tests.support.past import THIS_MONTH
from tests.support.scripted_worker import ScriptedWorker
from tests.support.statements import section, total
from tests.web.conftest import mail  # noqa: F401

START = (THIS_MONTH + timedelta(days=32)).replace(day=1)  # to come, or the browser would take its cookies as expired
END = (START + timedelta(days=32)).replace(day=1)
# Ten tokens in at $1 a million and five out, at $777,777.777 and then at $999,999.999, all with 20% off.
BEFORE_NANOS, AFTER_NANOS = 8_000 + 3_111_111_108, 8_000 + 3_999_999_996
REQUESTS_NANOS = 2 * BEFORE_NANOS + 3 * AFTER_NANOS
RENT_NANOS = 28 * (8 * 50 * 2_990_000_000 // 3600)  # on 28 days, eight GPUs for 50 seconds at $2.99 an hour
OWED_NANOS, TOTAL_NANOS = REQUESTS_NANOS + RENT_NANOS, 27_520_000_000


@pytest.fixture
def rented(worker):
    server = ScriptedWorker(context=8192)
    offers.offer_model("own", "h100", None, input_price_nanos=10**9, output_price_nanos=10**9, context_length=8192)
    yield adding.register(server.url, "h100", None, max_concurrency=10)
    server.close()


def fill(page, button, **fields):
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(value)
    page.get_by_role("button", name=button).click()
    expect(page.locator(".notice.success")).to_be_visible()


def test_a_month_on_a_contract(shop, rented, gateway, staff, owner, visit, check, mail, monkeypatch):  # noqa: F811
    if connection.vendor == "postgresql":
        pytest.skip("PostgreSQL's clock cannot be moved.")
    monkeypatch.setattr(lookups, "FRESH_SECONDS", 0)
    EmailAddress.objects.create(user=owner.user, email=owner.user.email, verified=True, primary=True)
    api, organisation, month = Api(gateway.url, owner.secret), owner.organisation, f"{START:%Y-%m}"
    in_console = f"/console/organisations/{organisation.pk}/"

    def open_as(person, path):
        person.browser.logout()  # its session has expired
        person.browser.force_login(person.user)
        return visit(person, path)

    def cost(model="tiny"):
        return answer(api.chat(model=model, max_tokens=5)).usage["cost"] * 10**9

    def jobs():
        monthly.sweep()
        shop.sweep(timedelta())
        monthly.sweep()
        notices.send_due()

    with time_machine.travel(START + timedelta(hours=1)) as clock:
        admin("set-model", "tiny", "--output-price", "777777.777")
        admin("schedule-price", "tiny", "--output-price", "999999.999", "--starts-at", f"{month}-15")
        admin("set-pool", "h100", "--dedicate-to", organisation.slug, "--gpus-per-worker", 8)
        page = open_as(staff, f"/console/fleet/pools/{rented.pool_id}/settings/")
        fill(page, "Save", rent_nanos="2.99")
        page.goto(in_console)
        follow(page, "Set prices")
        check(page, "contract-prices-form")
        fill(page, "Save", percent_off="20")
        follow(page, "Set credit line")
        fill(page, "Save", credit_line_nanos="$500", invoice_due_days="14")
        expect(page.locator("#contract")).to_contain_text("20% off every model")

        page = open_as(owner, "/models/")
        expect(page.locator(".model", has_text="tiny")).to_contain_text("Output $622,222.2216")
        expect(page.locator(".model", has_text="tiny")).to_contain_text("output $799,999.9992")
        check(page, "contract-models")
        assert [cost(), cost("own"), cost()] == [BEFORE_NANOS, 0, BEFORE_NANOS]
        for day in range(28):
            clock.move_to(START + timedelta(days=day, hours=12))
            seen(rented, timezone.now() - timedelta(hours=1), 50, running=4)
            hours.charge_due()
        assert [cost(), cost(), cost()] == [AFTER_NANOS] * 3
        receipts = list(organisation.receipts.order_by("pk"))
        assert sum(each.cost_nanos for each in receipts) == REQUESTS_NANOS

        page = open_as(owner, "/credits/")
        expect(page.locator("#balance")).to_have_text(format_usd(-OWED_NANOS))
        expect(page.locator("#line")).to_contain_text(f"{format_usd(500 * 10**9 - OWED_NANOS)} is left")
        check(page, "contract-credits")
        follow(page, "Rented pools")
        expect(page.locator("#rent")).to_contain_text(f"Rent {format_usd(RENT_NANOS)}")
        expect(page.locator("#rent")).to_contain_text("Use 40%")
        check(page, "contract-rent")
        page.goto(f"/requests/{receipts[-1].request_id}/")
        expect(page.locator("#cost")).to_contain_text(f"Charged {format_usd(AFTER_NANOS)}")
        expect(page.locator("#cost")).to_contain_text("At your contract's prices")
        check(page, "contract-receipt")

        for days in (0, 12, 15):  # it is sent, nearly due, and overdue
            clock.move_to(END + timedelta(days=days, minutes=1))
            jobs()
        told = [each.subject.partition(f"{organisation.pk:06d} ")[2] for each in mail if "Invoice" in each.subject]
        assert told == [f"for {START:%B %Y}", f"is due on {END:%Y-%m}-15", "is overdue"]
        console = open_as(staff, "/console/money/?days=365")
        expect(console.locator("#money")).to_contain_text(f"Revenue {format_usd(OWED_NANOS)}")
        expect(console.locator("#money")).to_contain_text(f"owed {format_usd(TOTAL_NANOS)}")
        check(console, "contract-money-owed")
        console.once("dialog", lambda dialog: dialog.accept())
        console.get_by_role("button", name="Stop requests").click()
        expect(console.locator("#contract")).to_contain_text("Stopped for an overdue invoice")
        check(console, "contract-in-console")
        for model in ("tiny", "own"):
            assert "an invoice is overdue" in answer(api.chat(model=model)).error["message"]

        page = open_as(owner, f"/statements/{month}/")
        expect(page.locator("#statement")).to_contain_text(f"Charges for requests {format_usd(-REQUESTS_NANOS)}")
        expect(page.locator("#statement")).to_contain_text(f"Rent of pools {format_usd(-RENT_NANOS)}")
        expect(page.locator("#statement")).to_contain_text(f"Closing balance {format_usd(-OWED_NANOS)}")
        check(page, "contract-statement")
        issued = owner.browser.get(f"/statements/{month}.csv").content
        in_file = [total(section(issued, name), "amount") * 10**9 for name in ("charges", "rent")]
        assert in_file == [Decimal(REQUESTS_NANOS), Decimal(RENT_NANOS)]
        follow(page, "Invoices")
        lines = REQUESTS_NANOS, RENT_NANOS, TOTAL_NANOS - OWED_NANOS, TOTAL_NANOS
        expect(page.locator(".invoice td.number")).to_have_text([format_usd(nanos) for nanos in lines])
        expect(page.locator(".invoice tr").nth(2)).to_contain_text("Rounding to cents")
        check(page, "contract-invoice")
        assert [each["total"] * 10**7 for each in shop.stripe.all("invoice")] == [TOTAL_NANOS]
        follow(page, "Pay by card or bank transfer")
        pay(page)
        expect(page.get_by_role("heading")).to_have_text("Invoice paid")
        shop.hear()

        page.goto("/invoices/")
        expect(page.locator(".invoice .badge")).to_have_text("Paid")
        expect(page.locator("#balance")).to_have_text("$0.00")
        assert cost("own") == 0
        console.goto("/console/money/")
        paid, spent, rounding = map(format_usd, (TOTAL_NANOS, OWED_NANOS, TOTAL_NANOS - OWED_NANOS))
        expect(console.locator("#credit .total")).to_have_text(
            f"Total {paid} {spent} $0.00 $0.00 $0.00 $0.00 {rounding} $0.00"
        )
        check(console, "contract-money-paid")
        audit = CliRunner().invoke(app, ["audit"])
        assert audit.exit_code == 0, audit.output
