import base64
import json
import random
import re
from datetime import timedelta
from decimal import Decimal

import pytest
import typst
from allauth.account.models import EmailAddress
from django.db import IntegrityError, transaction

from draftline.keys import api_keys
from draftline.outbox import notices
from draftline.outbox.models import Notice
from draftline.promos import campaigns, redeeming
from draftline.site import profile
from draftline.statements import as_pdf, details, issuing, lines, typesetting
from draftline.statements.models import Issued
from draftline.teams import closing
from draftline.usage import audit, retention, rollups
from draftline.usage.models import MonthlyCharge, Receipt
from draftline_billing.ledger import grants
from draftline_billing.models import Grant
from draftline_billing.money import to_usd
from tests.support.past import LAST_MONTH, THIS_MONTH, on_day
from tests.support.statements import pdf_text, section, total
from tests.web.conftest import mail  # noqa: F401
from tests.web.reading import downloaded, submit, text

pytestmark = pytest.mark.postgres

MONTH, NAME = LAST_MONTH.date(), f"{LAST_MONTH:%Y-%m}"


@pytest.fixture
def spent(owner):
    """Last month, at odd prices that changed, through two keys. Half is rolled up."""
    rng, second = random.Random(0), api_keys.create(owner.organisation, "=1+1", owner.user)[0]
    with on_day(1):
        owner.give("50")
        for number in range(24):
            prices = {"input": 333_333_337 * (1 + number // 12), "cached_input": 77_777_771, "output": 1_999_999_999}
            owner.spend(
                key_id=rng.choice([owner.key.pk, second.pk]),
                prompt_tokens=rng.randrange(1000, 99_999),
                cached_tokens=rng.choice([0, 999]),
                completion_tokens=rng.randrange(9999),
                outcome=rng.choice(["completed", "completed", "hung_up", "failed"]),
                **{f"{kind}_price_nanos": nanos for kind, nanos in prices.items()},
            )
            if number == 11:
                rollups.roll_up()
    spent_nanos = owner.balance().spent_nanos
    owner.spend()  # this month's
    return to_usd(spent_nanos)


def file_of(person, form):
    return person.browser.get(f"/statements/{NAME}.{form}").content


def test_the_lines_add_up_to_the_ledger_and_their_rounding_is_shown(owner, spent):
    file = file_of(owner, "csv")
    charges, [whole] = section(file, "charges"), section(file, "charges_total")
    assert total(charges, "amount") == Decimal(whole["amount"]) == spent
    assert total(charges, "rounded") == Decimal(whole["rounded"]) == round(spent, 2)
    assert [row["description"] for row in charges if not row["tokens"]] == [lines.ROUNDED_DOWN, "Rounding to cents"]
    priced = [row for row in charges if row["tokens"]]
    assert len({(row["key"], row["kind"], row["price_per_million"]) for row in priced}) == len(priced) == 8
    for row in priced:
        assert 0 <= int(row["tokens"]) * Decimal(row["price_per_million"]) / 10**6 - Decimal(row["amount"]) < 1e-9
    assert {row["key_name"] for row in priced} == {"First key", "'=1+1"}
    *movements, closing, rounding = section(file, "balance")
    assert total(movements, "amount") == Decimal(closing["amount"]) == 50 - spent
    assert total([*movements, rounding], "rounded") == Decimal(closing["rounded"])

    printed = pdf_text(file_of(owner, "pdf"))
    assert f"Total {spent:.9f} {spent:.2f}" in printed and "nothing is due" in printed and "U+" not in printed
    routed = json.loads(owner.browser.get(f"/api/v1/statements/{NAME}").content, parse_float=Decimal)["data"]
    assert sum(line["amount"] for line in routed["lines"]) == -routed["charges"] == spent
    assert f"Total ${spent} ${spent:.2f}" in text(owner.browser.get(f"/statements/{NAME}/"), "charges")


def test_it_never_changes_and_outlives_the_receipts(owner, spent, settings):
    before = lines.read(owner.organisation, MONTH).lines
    rollups.roll_up()
    settings.RETENTION_DAYS = 0
    retention.delete_old_usage()
    assert Receipt.objects.count() == 1 and lines.read(owner.organisation, MONTH).lines == before

    files = [file_of(owner, form) for form in ("pdf", "csv")]
    details.change(owner.member, legal_name="Renamed")
    assert [owner.browser.get(f"/api/v1/statements/{NAME}.{form}").content for form in ("pdf", "csv")] == files
    Notice.objects.all().delete()
    for change in (lambda: Issued.objects.update(number="1"), Issued.objects.all().delete):
        with pytest.raises(IntegrityError, match="never changes"), transaction.atomic():
            change()
    assert audit.check_books().faults == []
    assert owner.browser.get(f"/api/v1/statements/{THIS_MONTH:%Y-%m}.pdf").json()["error"]["code"] == "month_open"


def test_receipts_that_were_deleted_before_they_were_itemised_get_a_line(owner, spent):
    rollups.roll_up()
    MonthlyCharge.objects.all().delete()
    assert [fault.split(": ")[1][:12] for fault in audit.check_books().faults] == ["the lines of"] * 2
    (gone := Receipt.objects.filter(cost_nanos__gt=0).first()).delete()
    rollups.itemise(list(Receipt.objects.all()))
    *_, last = after = lines.read(owner.organisation, MONTH).lines
    assert (last.description, last.nanos) == (lines.NOT_ITEMISED, gone.cost_nanos)
    assert to_usd(sum(line.nanos for line in after)) == spent


def test_promo_paid_and_expired_credit_and_debt_are_apart(owner):
    def spend(dollars):
        owner.spend(prompt_tokens=dollars * 10**6, completion_tokens=0)

    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)
    with on_day(1):
        owner.give("3", expires_at=LAST_MONTH + timedelta(days=2))
        redeeming.redeem(owner.organisation, "HELLO", None)
        bought = owner.buy("20")
        spend(1)
    with on_day(9):
        spend(7)  # the promo, and then some of what was bought
        grants.take_back(bought, refunded_nanos=bought.amount_nanos, disputed_nanos=0)
    owner.give("30")
    spend(4)
    rows = section(file_of(owner, "csv"), "balance_by_source")
    assert {(row["description"], row["source"]): Decimal(row["amount"]) for row in rows} == {
        ("Credit added", "Paid credit"): 20,
        ("Credit added", "Promo credit"): 5,
        ("Credit added", "Credit from staff"): 3,
        ("Charges", "Paid credit"): -2,
        ("Charges", "Promo credit"): -5,
        ("Charges", "Credit from staff"): -1,
        ("Expired", "Credit from staff"): -2,
        ("Refunded", "Paid credit"): -18,
        ("Refunded", "Owed"): -2,
        ("Closing balance", "Owed"): -2,
    }


def test_a_refund_takes_paid_credit_before_promo_credit(owner):
    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)
    with on_day(1):
        bought = owner.buy("10")
        owner.spend(prompt_tokens=10**7, completion_tokens=0)
        owner.buy("20")
        redeeming.redeem(owner.organisation, "HELLO", None)
        grants.take_back(bought, refunded_nanos=10**9, disputed_nanos=0)
    rows = section(file_of(owner, "csv"), "balance_by_source")
    assert [(row["source"], Decimal(row["amount"])) for row in rows if row["description"] == "Refunded"] == [
        ("Paid credit", -1)
    ]


def test_a_month_that_ends_owing_says_so(owner):
    with on_day(1):
        bought = owner.buy("20")
        owner.spend(prompt_tokens=14 * 10**6, completion_tokens=0)
        grants.take_back(bought, refunded_nanos=bought.amount_nanos, disputed_nanos=0)
    page = text(owner.browser.get(f"/statements/{NAME}/"))
    for said in (pdf_text(file_of(owner, "pdf")), Notice.objects.get().body, page):
        assert "$14.00 is owed" in said and "nothing is due" not in said


def test_the_page_and_the_route_show_what_was_issued(owner, spent):
    def shown():
        page = owner.browser.get(f"/statements/{NAME}/")
        return text(page, "statement"), text(page, "charges"), owner.browser.get(f"/api/v1/statements/{NAME}").json()

    details.change(owner.member, legal_name="=Old Ltd", address="1 High Street\nTown", tax_id="GB1")
    before = shown()
    issuing.sweep()
    details.change(owner.member, legal_name="New Ltd", tax_id="GB2")
    owner.organisation.keys.update(name="Renamed")
    assert shown() == before and "To =Old Ltd, tax id GB1" in before[0]
    assert "To New Ltd" in text(owner.browser.get("/statements/"), "details")


def test_credit_keeps_the_source_that_it_was_issued_under(owner):
    def shown():
        page, route = (owner.browser.get(each) for each in (f"/statements/{NAME}/", f"/api/v1/statements/{NAME}"))
        return text(page, "statement"), route.json()

    wallet_id = owner.organisation.wallet_id
    with on_day(2):
        bought, _ = grants.add(wallet_id, 200_000, "purchase", key="bought")
        owner.spend()
        grants.take_back(bought, refunded_nanos=bought.amount_nanos, disputed_nanos=0)
        grants.add(wallet_id, 5 * 10**9, "promo", key="pays the debt")
        refund, _ = grants.add(wallet_id, 10**9, "admin", key="refund")
    before = shown()
    issuing.sweep()
    assert shown() == before
    Grant.objects.filter(pk=refund.pk).update(source="promo", is_request_refund=True)  # as an upgrade does
    assert shown() == before


def test_the_export_has_the_files(owner, spent):
    records = map(json.loads, downloaded(owner.browser.get("/privacy/export-all/")).splitlines())
    [statement] = [each for each in records if each["type"] == "statement"]
    assert base64.b64decode(statement["pdf_base64"]) == file_of(owner, "pdf")
    assert statement["csv"] == file_of(owner, "csv").decode("utf-8-sig")


def test_the_last_one_is_mailed_after_the_account_has_closed(owner, spent, mail):  # noqa: F811
    EmailAddress.objects.create(user=owner.user, email=owner.user.email, verified=True, primary=True)
    closing.close_account(owner.user)
    issuing.sweep()
    notices.send_due()
    [last] = [each for each in mail if each.attachments]
    assert last.to == ["owner@example.com"] and "is closed" in last.body


def test_the_jobs_mail_it_once_to_the_billing_contacts(owner, developer, bookkeeper, stranger, spent, mail):  # noqa: F811
    for each in (owner, developer, bookkeeper, stranger):
        EmailAddress.objects.create(user=each.user, email=each.user.email, verified=True, primary=True)
    page = submit(bookkeeper.browser, "/statements/details/", contacts="finance@example.com, nobody")
    assert "not a mail address" in text(page, "id_contacts_error")
    submit(bookkeeper.browser, "/statements/details/", contacts="Finance@example.com")
    for _ in range(2):
        issuing.sweep()
        notices.send_due()
    assert [each.to[0].partition("@")[0] for each in mail] == ["billing", "finance", "owner"]
    [(name, pdf, kind), (_, table, _)] = mail[0].attachments
    assert (name, kind) == (f"statement-{NAME}-{owner.organisation.pk:06d}.pdf", "application/pdf")
    assert (pdf, table.encode()) == (file_of(owner, "pdf"), file_of(owner, "csv"))
    assert Issued.objects.count() == 1


@pytest.mark.parametrize("has_the_machines_fonts", [True, False])
def test_names_in_any_script_stay_text(owner, spent, monkeypatch, caplog, has_the_machines_fonts):
    names = ["株式会社テスト", "Ωμέγα Żółć", "«Ромашка»", "테스트 주식회사", "भारत", "บริษัท", "שלום", "شركة"]
    if not has_the_machines_fonts:
        monkeypatch.setattr(typesetting, "installed_fonts", lambda: typst.Fonts(include_system_fonts=False))
    unprintable = typesetting.without_a_font(names)
    assert has_the_machines_fonts or "테스트 주식회사" in unprintable
    profile.change(None, legal_name='#panic("x") *bold* <a>', address="\n".join(names[:4]), tax_id="DE123")
    details.change(owner.member, legal_name="=cmd|' /c calc'!A1 \U0010fffd", address="\n".join(names[4:]), tax_id="@1")
    printed, file = pdf_text(file_of(owner, "pdf")), file_of(owner, "csv")
    decoded = re.sub(r"\[U\+(\w+)\]", lambda code: chr(int(code[1], 16)), printed).replace(" ", "")
    assert [name for name in names if name not in printed and name[::-1] not in printed] == unprintable
    assert all(name.replace(" ", "") in decoded for name in unprintable)
    assert "stands for a Unicode character" in printed and "no font here prints" in caplog.text
    assert '#panic("x") *bold* <a>' in printed and "calc'!A1 [U+10FFFD]" in printed
    buyer = [row["text"] for row in section(file, "buyer")]
    assert buyer == ["'=cmd|' /c calc'!A1 \U0010fffd", "\n".join(names[4:]), "'@1"]


def test_with_too_many_lines_the_pdf_takes_the_keys_together(owner, spent, monkeypatch):
    monkeypatch.setattr(as_pdf, "MOST_LINES", 5)
    printed = pdf_text(file_of(owner, "pdf"))
    assert printed.count("All keys tiny") == 4 and f"Total {spent:.9f}" in printed
    assert len(section(file_of(owner, "csv"), "charges")) == 10


def test_a_name_that_no_one_font_can_print_holds_up_no_statement(owner, spent):
    details.change(owner.member, legal_name="Żółć a\u3099 漢\u0951")
    assert "Żółć a[U+3099]" in pdf_text(file_of(owner, "pdf"))


def test_in_production_none_is_issued_without_a_seller(owner, spent, settings):
    settings.PRODUCTION = True
    issuing.sweep()
    assert owner.browser.get(f"/api/v1/statements/{NAME}.pdf").json()["error"]["code"] == "seller_unknown"
    assert not Issued.objects.exists()
    profile.change(None, legal_name="Host Ltd", address="1 High Street")
    issuing.sweep()
    assert Issued.objects.count() == 1
