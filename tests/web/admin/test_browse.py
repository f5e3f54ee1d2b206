from datetime import timedelta

import pytest
from django.contrib import admin
from django.contrib.auth.models import Group
from django.urls import reverse
from django.utils import timezone

from draftline.accounts.models import Tier
from draftline.catalogue import offers, pins
from draftline.fleet import lookups
from draftline.fleet.drafters import rollouts, versions
from draftline.fleet.workers import adding
from draftline.outbox.webhooks import deliveries, endpoints
from draftline.promos import campaigns
from draftline.site import policies
from draftline.usage.models import Receipt
from draftline_billing.ledger import holds
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import LedgerEntry
from draftline_billing.payments.models import Customer, Event, Payment
from tests.support.people import person

admin.autodiscover()
TABLES = list(admin.site._registry)


def address(table, view, *arguments):
    return reverse(f"admin:{table._meta.app_label}_{table._meta.model_name}_{view}", args=arguments)


def fill_every_table(number):
    member = person(f"member{number}@example.com")
    member.give("5")
    member.spend()
    wallet_id = member.organisation.wallet_id
    with open_journal([wallet_id]) as journal:
        holds.take(journal, wallet_id, f"req_{number}", least_nanos=1, wanted_nanos=1000, notes={})
    campaigns.create(f"CODE{number}", None, amount_nanos=1)
    offers.offer_model(f"m{number}", f"p{number}", None, input_price_nanos=1, output_price_nanos=1, context_length=9)
    adding.register(f"http://127.0.0.1:{8001 + number}", f"p{number}", None)
    pins.add(member.organisation, lookups.find_pool(f"p{number}"), None, key=member.key.pk)
    pool = lookups.find_pool(f"p{number}")
    rollouts.roll_out(pool, versions.add_from_hub(pool, "acme/drafter", None), None, unjudged=True)
    customer = Customer.objects.create(wallet_id=wallet_id, livemode=False, name="Member", email=member.user.email)
    payment = Payment.objects.create(customer=customer, kind="checkout", credit_nanos=10**9)
    Event.objects.create(stripe_id=f"evt_{number}", type="charge.refunded", payment=payment)
    policies.accept(member.user, [policies.publish("terms", f"Version {number}", None)])
    deliveries.send_test(endpoints.create(member.member, "https://hooks.example.com/token-in-path")[0])
    times = {"created_at": timezone.now(), "expires_at": timezone.now()}
    member.organisation.files.create(public_id=f"file-{number}", size=1, **times)
    member.organisation.batches.create(public_id=f"batch_{number}", key=member.key, results_life=timedelta(1), **times)
    Tier.objects.create(name=f"Tier {number}")
    Group.objects.create(name=f"Group {number}")


def test_signing_in_goes_through_allauth(client, db):
    assert client.get("/admin/", follow=True).redirect_chain[-1][0].startswith("/accounts/login/?next=")


def test_someone_who_is_not_staff_is_refused(owner):
    assert owner.browser.get("/admin/", follow=True).status_code == 403


@pytest.mark.parametrize("table", TABLES)
def test_each_table_can_be_listed_sorted_searched_and_opened(staff, queries_of, table):
    fill_every_table(0)
    listing = address(table, "changelist")
    few = queries_of(staff.browser, listing)
    fill_every_table(1)
    assert queries_of(staff.browser, listing) == few

    for query in [{"q": "a'%"}, {"q": "\0"}, *({"o": column} for column in range(8))]:
        assert staff.browser.get(listing, query, follow=True).status_code == 200
    row = table.objects.last()
    page = staff.browser.get(address(table, "change", row.pk))
    assert page.status_code == 200 and "token-in-path" not in page.text


def test_not_even_a_superuser_can_add_change_or_delete_anything(staff):
    fill_every_table(0)
    for table in TABLES:
        pk = table.objects.last().pk
        for each in (address(table, "add"), address(table, "change", pk), address(table, "delete", pk)):
            assert staff.browser.post(each, {"post": "yes"}).status_code == 403, each
        assert staff.browser.get(address(table, "changelist")).context["action_form"] is None, table
    assert staff.browser.post("/admin/password_change/")["location"] == "/accounts/password/change/"


def test_an_organisation_links_to_its_own_ledger_and_receipts(staff, owner, stranger):
    for member in (owner, stranger):
        member.give("5")
        member.spend()
    page = staff.browser.get(f"/admin/accounts/organisation/{owner.organisation.pk}/change/")
    assert "$4.9998" in page.text
    for link in (
        f"{address(LedgerEntry, 'changelist')}?wallet__id__exact={owner.organisation.wallet_id}",
        f"{address(Receipt, 'changelist')}?organisation__id__exact={owner.organisation.pk}",
    ):
        assert link in page.text
        rows = staff.browser.get(link).text
        assert owner.organisation.slug in rows and stranger.organisation.slug not in rows


@pytest.mark.parametrize("path", ["/admin/usage/receipt/", "/admin/billing/ledgerentry/"])
def test_a_request_is_found_by_either_id_and_by_its_organisation(staff, owner, stranger, path):
    for member in (owner, stranger):
        member.give("5")
    receipt, _ = owner.spend(), stranger.spend()

    def found(text):
        return staff.browser.get(path, {"q": text}).context["cl"].result_count

    assert [found(text) for text in (receipt.request_id, f" {receipt.response_id} ", "nobody")] == [1, 1, 0]
    assert found(owner.organisation.slug) == found("") / 2 > 0
