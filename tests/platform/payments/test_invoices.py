import json
from datetime import timedelta
from unittest.mock import patch

import pytest
import time_machine
from django.db.models import F
from django.utils import timezone

from draftline.core.errors import DraftlineError
from draftline.invoices import collecting, monthly
from draftline.ops.doctor import payments as doctor
from draftline.ops.doctor.findings import CheckFailed
from draftline.outbox.models import Notice
from draftline.statements import details
from draftline.teams import closing, export
from draftline.usage import audit
from draftline_billing.ledger import credit_lines, holds
from draftline_billing.ledger.journal import open_journal
from draftline_billing.payments import invoice_sync
from draftline_billing.payments.models import Customer, Invoice
from tests.platform.payments.shopping import at_once
from tests.support.admin_commands import admin
from tests.support.contracts import give_line
from tests.support.past import LAST_MONTH, on_day
from tests.support.people import caller_of
from tests.support.statements import pdf_text

pytestmark = pytest.mark.postgres

MONTH_BEFORE = (LAST_MONTH - timedelta(days=1)).replace(day=1)


def owe(person, millionths=123_456_789, month=LAST_MONTH):
    """By default $123.456789, which is invoiced as $123.46."""
    with on_day(9, month):
        give_line(person, "500")
        person.spend(prompt_tokens=millionths, completion_tokens=0)


def send(shop):
    monthly.sweep()
    shop.sweep()
    monthly.sweep()
    return Invoice.objects.latest("month")


@pytest.fixture
def invoice(shop):
    owe(shop.owner)
    return send(shop)


def status(invoice):
    invoice.refresh_from_db()
    return invoice.status


def subjects():
    monthly.sweep()
    told = Notice.objects.filter(key__startswith="invoice:").order_by("pk")
    return [each.subject.split(" ", 2)[2] for each in told]


def due_in(**span):
    Invoice.objects.update(due_at=timezone.now() + timedelta(**span))


def test_what_is_owed_becomes_one_invoice_and_paying_it_clears_the_balance(any_shop, invoice):
    shop = any_shop
    [theirs] = shop.stripe.all("invoice")
    assert [(line["description"], line["amount"]) for line in theirs["lines"]["data"]] == [
        (f"Requests in {LAST_MONTH:%B %Y} (exactly $123.456789)", 12346),
        ("Rounding to cents (exactly $0.003211)", 0),
    ]
    assert (invoice.status, shop.balance()) == ("open", "-$123.46")
    assert (invoice.due_at - timezone.now()).days == 29
    mail = Notice.objects.get(key=f"invoice:{invoice.pk}:issued:0")
    assert theirs["hosted_invoice_url"] in mail.body and "$123.456789 is owed" in pdf_text(bytes(mail.statement.pdf))
    shop.stripe.pay_invoice(theirs["id"], method="customer_balance")
    for _ in range(2):
        shop.hear()
    assert shop.ledger() == [("charge", "-$123.456789"), ("rounding", "-$0.003211"), ("grant", "$123.46")]
    assert subjects() == [f"for {LAST_MONTH:%B %Y}", "is paid"]
    assert send(shop) == invoice and len(shop.stripe.all("invoice")) == 1


@pytest.mark.parametrize("step", ["/v1/customers", "/v1/invoices", "/v1/invoiceitems", "/finalize"])
@pytest.mark.parametrize("is_a_day_later", [False, True])
def test_one_invoice_is_sent_though_an_answer_is_lost(shop, step, is_a_day_later):
    owe(shop.owner)
    shop.stand_in.lose_answers_to = step
    assert send(shop).status == "draft" and subjects() == []
    shop.stand_in.lose_answers_to = None
    if is_a_day_later:
        shop.stand_in.remembered.clear()
    assert (send(shop).status, Invoice.objects.get().problem) == ("open", "")
    assert [each["total"] for each in shop.stripe.all("invoice") if each["status"] != "draft"] == [12346]


def test_jobs_that_crash_or_run_together_make_and_credit_it_once(shop):
    owe(shop.owner, 123_454_000)
    with patch.object(credit_lines, "round_debt", side_effect=OSError):
        monthly.sweep()
    assert not Invoice.objects.exists()
    at_once(monthly.sweep, monthly.sweep, monthly.sweep)

    def reconcile():
        invoice_sync.reconcile(Invoice.objects.get())

    at_once(reconcile, reconcile, reconcile)
    [theirs] = shop.stripe.all("invoice")
    shop.stripe.pay_invoice(theirs["id"])
    at_once(reconcile, reconcile, reconcile)
    assert shop.ledger() == [("charge", "-$123.454"), ("rounding", "$0.004"), ("grant", "$123.45")]


def test_a_late_job_asks_only_for_what_is_left_of_that_months_debt(shop):
    owe(shop.owner, 100_000_000)
    shop.spend(7)
    shop.owner.give("30")
    assert [(line.description[:6], line.nanos // 10**9) for line in send(shop).lines] == [
        ("Reques", 100),
        ("Credit", -30),
        ("Roundi", 0),
    ]


@pytest.mark.parametrize(("is_voided", "dollars"), [(False, 5), (True, 45)])
def test_an_earlier_invoice_is_asked_for_again_only_if_it_was_voided(shop, is_voided, dollars):
    owe(shop.owner, 40_000_000, MONTH_BEFORE)
    with on_day(1):
        earlier = monthly.issue(shop.owner.organisation, MONTH_BEFORE.date())
    monthly.send_new()
    shop.sweep()
    owe(shop.owner, 5_000_000)
    if is_voided:
        admin("void-invoice", earlier.number, "--reason", "Wrong address")
    assert send(shop).total_nanos == dollars * 10**9
    assert [each["status"] for each in shop.stripe.all("invoice")] == ["void" if is_voided else "open", "open"]


def test_under_a_dollar_waits_and_nobody_else_is_invoiced(shop, stranger):
    owe(shop.owner, 999_999)
    with on_day(3):
        stranger.give("5")
        stranger.spend()
    monthly.sweep()
    assert not Invoice.objects.exists()


def test_staff_record_payments_and_an_overpayment_becomes_credit(shop, invoice, staff):
    def record(**fields):
        return staff.browser.post(f"/api/v1/receivables/{invoice.number}/payments", fields, "application/json")

    assert record(reference="wire 1", amount=100).json()["data"]["unpaid"] == 23.46
    assert record(reference="WIRE 1", amount=100).json()["error"]["code"] == "payment_recorded"
    assert "whole cents" in record(reference="wire 2", amount=0.001).json()["error"]["message"]
    assert record(reference="wire 2", amount=50).json()["data"]["status"] == "paid"
    assert record(reference="wire 3").json()["error"]["code"] == "invoice_closed"
    shop.sweep()
    shop.hear()
    assert (shop.balance(), shop.stripe.get(invoice.stripe_id)["status"]) == ("$26.54", "paid")


def test_paying_at_stripe_as_well_loses_neither_payment(shop, invoice):
    admin("record-payment", invoice.number, "--reference", "cheque")
    shop.stripe.pay_invoice(invoice.stripe_id)
    shop.hear()
    assert shop.balance() == "$123.46"


def test_what_is_overpaid_at_stripe_is_credit_here_and_not_there(shop, invoice):
    intent = shop.stripe.pay_invoice(invoice.stripe_id, 13346)
    shop.stand_in.lose_answers_to = "/balance_transactions"
    shop.hear()
    shop.stand_in.lose_answers_to = None
    for _ in range(2):
        shop.stand_in.remembered.clear()
        invoice_sync.reconcile(invoice)
    assert (shop.balance(), shop.stripe.all("customer")[0]["balance"]) == ("$10.00", 0)
    shop.refund({"payment_intent": intent["id"]}, 1000)
    shop.hear()
    assert shop.balance() == "$0.00"


def test_a_payment_that_stripes_invoice_had_deducted_is_asked_for_once_it_is_reversed(shop):
    owe(shop.owner)
    monthly.sweep()
    [paid] = admin("record-payment", Invoice.objects.get().number, "--reference", "a", "--amount", "100")["payments"]
    invoice = send(shop)
    admin("reverse-payment", paid["id"], "--reason", "Bounced")
    shop.stripe.pay_invoice(invoice.stripe_id)
    shop.hear()
    assert (status(invoice), shop.balance()) == ("open", "-$100.00")
    assert [(it["status"], it["total"]) for it in shop.stripe.all("invoice")] == [("paid", 2346), ("open", 10000)]


def test_a_reversed_or_refunded_payment_is_owed_again(shop, invoice):
    [paid] = admin("record-payment", invoice.number, "--reference", "typo", "--amount", "12")["payments"]
    assert admin("reverse-payment", paid["id"], "--reason", "Bounced")["unpaid"] == 123.46
    intent = shop.stripe.pay_invoice(send(shop).stripe_id)
    shop.hear()
    shop.refund({"payment_intent": intent["id"]}, 2000)
    shop.hear()
    assert (status(invoice), shop.balance()) == ("paid", "-$20.00")


def test_tax_needs_an_address_and_is_no_part_of_the_credit(shop, settings):
    settings.STRIPE_TAX = True
    owe(shop.owner)
    invoice = send(shop)
    with pytest.raises(CheckFailed, match="needs the customer's address"):
        doctor.invoices()
    shop.stripe.get(Customer.objects.get().stripe_id)["address"] = {"country": "US"}
    shop.sweep(timedelta(hours=7))
    assert shop.stripe.pay_invoice(invoice.stripe_id)["amount"] == 13580
    shop.hear()
    assert (status(invoice), shop.balance(), doctor.invoices()) == ("paid", "$0.00", "None is waiting for Stripe.")


@pytest.mark.parametrize(
    ("act", "ends", "balance"), [("void_invoice", "void", "-$123.46"), ("pay_out_of_band", "paid", "$0.00")]
)
def test_the_books_follow_what_staff_do_in_stripes_dashboard(any_shop, invoice, act, ends, balance):
    getattr(any_shop.stripe, act)({"paid_out_of_band": True}, invoice.stripe_id)
    any_shop.hear()
    assert (status(invoice), any_shop.balance()) == (ends, balance)


def test_reminders_go_out_and_a_stopped_account_works_again_once_it_pays(shop, invoice):
    organisation = shop.owner.organisation
    with pytest.raises(DraftlineError, match="nothing that is overdue"):
        collecting.stop(organisation, None)
    for days in (4, 2, 1, -1, -6, -8):
        due_in(days=days)
        told = subjects()
    assert [each[:10] for each in told[1:]] == ["is due on ", "is overdue", "is overdue"]
    for command, is_stopped in (("stop-account", True), ("restore-account", False), ("stop-account", True)):
        admin(command, organisation.slug)
        monthly.sweep()
        assert caller_of(organisation).is_out_of_credit == is_stopped
    assert subjects()[-1] == "is overdue, so your requests are stopped"
    shop.stripe.pay_invoice(invoice.stripe_id)
    shop.hear()
    assert not caller_of(organisation).is_out_of_credit


def test_with_no_stripe_an_invoice_is_mailed_and_paid_outside_it(owner):
    owe(owner, 400_000_000)
    monthly.sweep()
    [shown] = owner.browser.get("/api/v1/invoices").json()["data"]
    assert (shown["status"], shown["url"], shown["total"]) == ("open", "", 400)
    assert Notice.objects.filter(subject="80% of your credit line is used").count() == 1
    with pytest.raises(DraftlineError, match=r"owes \$400\.00"):
        closing.close_organisation(owner.member)
    admin("record-payment", shown["number"], "--reference", "wire")
    exported = [json.loads(line) for line in export.for_owner(owner.member)]
    assert [each["paid"] for each in exported if each["type"] == "invoice"] == [400]
    closing.close_organisation(owner.member)
    assert (owner.balance().balance_nanos, owner.balance().credit_line_nanos) == (0, 0)


@pytest.mark.parametrize("field", ["requests", "rent", "other", "rounding", "earlier", "paid"])
def test_the_audit_finds_an_invoice_that_differs_from_the_ledger(owner, field):
    owe(owner)
    monthly.sweep()
    assert audit.check_books().faults == []
    Invoice.objects.update(**{f"{field}_nanos": F(f"{field}_nanos") + 1})
    assert "but the ledger has" in audit.check_books().faults[0]
    Invoice.objects.all().delete()
    assert "has no invoice" in audit.check_books().faults[0]


def test_other_credit_closes_an_invoice_once_it_covers_all_of_it(shop, invoice):
    due_in(days=-1)
    collecting.stop(shop.owner.organisation, None)
    shop.buy("100")
    shop.hear()
    assert (subjects()[-1], status(invoice)) == ("is overdue", "open")
    shop.owner.give("23.46")
    shop.spend(1)
    assert subjects()[-1] == "is covered by your credit" and not shop.owner.balance().is_stopped
    assert send(shop) == invoice and shop.stripe.get(invoice.stripe_id)["status"] == "void"


@pytest.mark.parametrize("dollars", ["300.00", "450.00"])
def test_revoking_a_mistaken_grant_brings_back_the_debt_that_it_paid(shop, staff, dollars):
    owe(shop.owner, 400_000_000)
    address = f"/console/organisations/grants/{shop.owner.give(dollars).pk}/revoke/"
    assert address in staff.browser.get(f"/console/organisations/{shop.owner.organisation.pk}/").text
    assert f"Revoke ${dollars} from" in staff.browser.get(address).text
    staff.browser.post(address, {"reason": "Meant for another"})
    assert (shop.balance(), send(shop).total_nanos) == ("-$400.00", 400 * 10**9)


@pytest.mark.parametrize("stripe_has_heard", [False, True])
def test_reversing_the_payment_that_completed_an_invoice_opens_it_again(shop, invoice, stripe_has_heard):
    admin("record-payment", invoice.number, "--reference", "wire", "--amount", "23.46")
    [_, typo] = admin("record-payment", invoice.number, "--reference", "cheque", "--amount", "1000")["payments"]
    if stripe_has_heard:
        shop.sweep()
    admin("reverse-payment", typo["id"], "--reason", "Bounced")
    assert (send(shop).unpaid_nanos, shop.balance()) == (100 * 10**9, "-$100.00")
    [payable] = [each for each in shop.stripe.all("invoice") if each["status"] == "open"]
    assert payable["total"] == 10000
    assert payable["hosted_invoice_url"] in Notice.objects.get(subject__contains="is open again").body
    shop.stripe.pay_invoice(payable["id"])
    shop.hear()
    assert (status(invoice), shop.balance()) == ("paid", "$0.00") and subjects()[-1] == "is paid"


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_draft_that_was_held_up_or_deleted_is_sent_with_all_its_days_to_pay(shop, is_deleted):
    owe(shop.owner)
    shop.stand_in.lose_answers_to = "/v1/invoiceitems"
    draft = send(shop)
    shop.stand_in.lose_answers_to = None
    if is_deleted:
        del shop.stripe.objects[draft.stripe_id]
    with time_machine.travel(timezone.now() + timedelta(days=8)):
        invoice_sync.reconcile(draft)
        assert (draft.status, (draft.due_at - timezone.now()).days) == ("open", 29)


def test_stripes_invoice_names_the_buyer_as_the_billing_details_do(shop):
    shop.ask_to_buy()
    details.change(shop.owner.member, legal_name="Acme GmbH", address="Weg 1\nKöln", tax_id="DE123")
    owe(shop.owner)
    asked = shop.stripe.asked[send(shop).stripe_id]
    assert (shop.stripe.get(asked["customer"])["name"], asked["description"]) == (
        "Acme GmbH",
        "Weg 1\nKöln\nTax id: DE123",
    )


def test_an_organisation_closes_with_nothing_to_pay_and_nothing_running_on_its_line(shop, invoice):
    shop.owner.give("123.46")
    wallet_id = shop.owner.organisation.wallet_id
    with open_journal([wallet_id]) as journal:
        holds.take(journal, wallet_id, "running", least_nanos=1, wanted_nanos=5, notes={})
    with pytest.raises(DraftlineError, match="running on its credit line"):
        closing.close_organisation(shop.owner.member)
    with open_journal([wallet_id], ["running"]) as journal:
        holds.settle(journal, "running", 0)
    closing.close_organisation(shop.owner.member)
    shop.sweep()
    assert shop.stripe.get(invoice.stripe_id)["status"] == "void"


def test_the_mail_does_not_wait_for_a_statement_and_a_line_is_warned_of_again_after_a_payment(owner):
    owe(owner, 400_000_000)
    with patch("draftline.statements.as_pdf.write", side_effect=OSError):
        assert subjects() == [f"for {LAST_MONTH:%B %Y}"]
    admin("record-payment", Invoice.objects.get().number, "--reference", "wire")
    owner.spend(prompt_tokens=450_000_000)
    subjects()
    assert Notice.objects.filter(subject="80% of your credit line is used").count() == 2


def test_a_run_that_another_overtakes_finds_the_invoice_sent(shop):
    def overtake(path):
        if path.endswith("/v1/invoiceitems"):
            shop.stand_in.before_answering = lambda path: None
            at_once(lambda: invoice_sync.reconcile(Invoice.objects.get()))

    owe(shop.owner)
    shop.stand_in.before_answering = overtake
    invoice = send(shop)
    assert (invoice.status, invoice.problem) == ("open", "")
    assert [each["total"] for each in shop.stripe.all("invoice")] == [12346]
