import json
from decimal import Decimal

import pytest

from draftline.accounts import organisations, suspension
from draftline.accounts.models import User
from draftline.core.errors import DraftlineError
from draftline.credit import adjustments
from draftline.tuning import consent
from draftline.tuning.models import Exchange
from draftline.usage import audit, rollups
from draftline_billing.ledger import grants
from tests.support.people import PASSWORD
from tests.support.traffic import keep, places_with
from tests.web.reading import downloaded, elements, text


def close(person, what, typed):
    person.browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    return person.browser.post(f"/privacy/close-{what}/", {"typed": typed}, follow=True)


def test_the_export_has_the_organisations_records_and_no_secret_and_nobody_elses(owner, developer, stranger):
    for each in (owner, stranger):
        each.give("5")
        each.spend()
        consent.choose(each.organisation, each.user, days=1)
        keep(each, f"a prompt of {each.user.email}")
    rollups.roll_up()
    file = downloaded(owner.browser.get("/privacy/export-all/"))
    records = {each["type"]: each for each in (json.loads(line, parse_float=Decimal) for line in file.splitlines())}
    kinds = {"organisation", "member", "key", "grant", "audit_event", "day", "ledger_entry", "request", "kept_text"}
    assert set(records) == kinds
    assert (records["organisation"]["balance"], records["request"]["cost"]) == (Decimal("4.9998"), Decimal("0.0002"))
    assert developer.user.email in file and "stranger" not in file and owner.key.secret_hash not in file


def test_closing_an_account_ends_its_keys_and_text_and_leaves_the_books_whole(owner):
    owner.give("5")
    owner.spend()
    consent.choose(owner.organisation, owner.user, days=1)
    keep(owner, "private")
    assert owner.browser.get("/privacy/close-account/").url.startswith("/accounts/reauthenticate/")
    refused = close(owner, "account", "someone@example.com")
    assert "Nothing was closed" in text(refused) and "$4.9998 can no longer be spent" in text(refused)
    assert "its stored responses and any kept text are deleted" in text(refused)
    assert "Your account is closed" in text(close(owner, "account", owner.user.email))
    assert not User.objects.exists() and not Exchange.objects.exists()
    assert owner.program.get("/v1/key").status_code == 401
    assert owner.balance().balance_nanos == 4_999_800_000 and audit.check_books().faults == []


@pytest.mark.parametrize("what", ["organisation", "account"])
def test_closing_leaves_no_kept_text_on_the_disk(transactional_db, owner, what):
    consent.choose(owner.organisation, owner.user, days=1)
    keep(owner, prompt := f"a secret of this {what}")
    assert places_with(prompt)
    close(owner, what, owner.user.email if what == "account" else owner.organisation.name)
    assert places_with(prompt) == []


def test_a_member_who_closes_their_account_leaves_the_organisation_running(owner, developer):
    assert "the only owner" in text(close(owner, "account", owner.user.email))
    close(developer, "account", developer.user.email)
    assert [each.program.get("/v1/key").status_code for each in (owner, developer)] == [200, 401]


def test_closing_an_organisation_removes_its_members_and_keeps_their_accounts(owner, developer):
    assert "is closed" in text(close(owner, "organisation", owner.organisation.name))
    assert developer.program.get("/v1/key").status_code == 401
    assert not owner.organisation.memberships.exists() and User.objects.count() == 2


def test_staff_cannot_lock_the_site_by_closing_their_account(staff):
    assert "cannot be closed" in text(close(staff, "account", staff.user.email))


@pytest.mark.parametrize("what", ["organisation", "account"])
def test_closing_is_no_way_out_of_a_suspension_or_a_debt(owner, what):
    typed = owner.user.email if what == "account" else owner.organisation.name
    suspension.suspend(owner.organisation, None, reason="Abuse")
    assert "is suspended: Abuse" in text(close(owner, what, typed))
    suspension.lift(owner.organisation, None)
    bought = owner.buy("5")
    owner.spend()
    grants.take_back(bought, refunded_nanos=bought.amount_nanos, disputed_nanos=0)
    assert "owes $0.0002" in text(close(owner, what, typed))


def test_a_closed_organisation_takes_no_grant(owner):
    close(owner, "organisation", owner.organisation.name)
    owner.organisation.refresh_from_db()
    with pytest.raises(DraftlineError, match="is closed"):
        owner.give("5")


def test_an_export_or_a_receipt_is_of_the_organisation_whose_page_had_the_link(owner):
    owner.give("5")
    receipt = owner.spend(speculation_mode="off")
    adjustments.refund(receipt, None, reason="Sorry")
    [button] = [each for each in elements(owner.browser.get("/requests/")) if each["text"] == "Export JSON"]
    link = f"{button['formaction']}?{button['name']}={button['value']}"
    choose_another = f"/organisations/{organisations.create_for(owner.user, 'Another').slug}/choose/"
    owner.browser.post(choose_another)
    [row] = json.loads(downloaded(owner.browser.get(link)))
    assert (row["request_id"], row["refunded"], row["acceptance_length"]) == (receipt.request_id, 0.0002, 1)
    owner.browser.post(choose_another)
    assert "$0.0002" in text(owner.browser.get(f"/requests/{receipt.request_id}/", follow=True), "cost")


def test_a_last_statement_is_promised_only_for_a_month_with_movement(owner, settings):
    settings.MAIL_ENABLED = True
    assert "If its balance has moved this month, a last one is mailed" in text(close(owner, "organisation", "no"))
