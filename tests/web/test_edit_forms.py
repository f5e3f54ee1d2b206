"""Every edit form, with someone else's change between opening it and saving it."""

import re
from datetime import timedelta
from functools import partial

import pytest
from django.contrib.auth.models import Group, Permission
from django.db import connection
from django.utils import timezone

from draftline.accounts.models import Tier
from draftline.catalogue import aliases, offers, price_changes, price_history
from draftline.catalogue.models import Model, PriceChange
from draftline.fleet.pools import pools
from draftline.fleet.workers import adding
from draftline.outbox.webhooks import endpoints
from draftline.site import policies
from draftline.sso.models import Connection
from draftline.tuning import consent
from draftline_billing.payments.models import AutoTopUp, Customer
from draftline_web.common.editing import EditForm
from tests.platform.payments.shopping import at_once
from tests.support.people import person
from tests.web.reading import edit, edit_form, text
from tests.web.test_every_route import all_routes

# By route: a field, someone else's value for it, and my rival one. Then what I type into other fields instead.
EDITS = {
    "limits/": ("monthly_cap", "12.00", "30", {"low_balance_threshold": "3.00"}),
    "keys/<int:pk>/": ("budget", "12.00", "30", {"requests_per_minute": "9"}),
    "team/rename/": ("name", "Theirs", "Mine", {}),
    "team/<int:pk>/": ("role", "billing", "owner", {}),
    "team/sso/provider/": ("default_role", "billing", None, {}),  # it has no third value
    "privacy/": ("days", "3", "60", {"shares": "on"}),
    "statements/details/": ("address", "1 High St\r\nLeeds", "Elsewhere", {"tax_id": "DE1"}),
    "credits/auto-top-up/": ("monthly_ceiling", "70.00", "90", {"threshold": "6.00"}),
    "webhooks/<int:pk>/edit/": ("event_types", "balance.low", "batch.failed", {}),
    "console/models/<int:pk>/": ("output_price_nanos", "9.00", "7", {"context_length": "4096"}),
    "console/models/<int:pk>/prices/": ("output_price_nanos", "9.00", "7", {"input_price_nanos": "0.20"}),
    "console/models/aliases/<int:pk>/": ("target", "second", "third", {}),
    "console/fleet/pools/<int:pk>/": ("max_workers", "4", "9", {"weight": "5"}),
    "console/fleet/pools/<int:pk>/settings/": ("reasoning_efforts", "low, high", "low", {"is_fallback": "on"}),
    "console/fleet/workers/<int:pk>/": ("max_concurrency", "4", "9", {}),
    "console/organisations/<int:pk>/tier/": ("requests_per_minute", "4", "9", {"tokens_per_minute": "5"}),
    "console/organisations/<int:pk>/rename/": ("name", "Theirs", "Mine", {}),
    "console/organisations/<int:pk>/credit-line/": ("credit_line_nanos", "40.00", "90", {"invoice_due_days": "14"}),
    "console/tiers/<int:pk>/": ("from_paid_nanos", "77.00", "88", {"tokens_per_minute": "5"}),
    "console/users/<int:pk>/": ("is_active", [], None, {"is_staff": "on"}),  # a box has no third value
    "console/groups/<int:pk>/": ("name", "Theirs", "Mine", {"permissions": "{permission}"}),
    "console/site/": ("name", "Theirs", "Mine", {"support_email": "help@example.com"}),
    "console/site/legal/<str:kind>/": ("text", "Their\r\nterms", "My terms", {}),
}
# The other pages that take a POST. They make something or do something, and show no stored value to change.
NOT_EDITS = """
    keys/ keys/<int:pk>/rotate/ keys/tokens/ credits/ credits/buy/ team/ team/<int:pk>/remove/ team/leave/
    team/sso/ sso/ sso/start/<slug:slug>/ sso/staff/ sso/join/ sso/recover/<slug:slug>/ sso/leave/<slug:slug>/
    invitations/<str:token>/ organisations/new/ privacy/close-account/ privacy/close-organisation/
    console/fleet/workers/new/ console/fleet/pools/new/ console/fleet/pools/<int:pk>/token/
    console/fleet/pools/<int:pk>/worker-key/ console/fleet/pools/<int:pk>/tune/ console/fleet/pools/<int:pk>/check/
    console/fleet/pools/<int:pk>/add-drafter/ console/fleet/pools/<int:pk>/roll-back/ console/models/new/
    console/models/aliases/ console/campaigns/new/ console/campaigns/clusters/revoke/
    console/organisations/<int:pk>/grant/ console/organisations/<int:pk>/refund/<str:any_id>/
    console/organisations/<int:pk>/suspend/ console/organisations/<int:pk>/pin/
    console/organisations/grants/<int:pk>/revoke/ console/tiers/new/ console/groups/new/ console/site/incidents/new/
    console/organisations/<int:pk>/prices/ console/organisations/contracts/<int:pk>/end/
    console/organisations/invoices/<int:pk>/payment/ console/organisations/invoices/<int:pk>/void/
    console/organisations/invoice-payments/<int:pk>/reverse/
    console/site/incidents/<int:pk>/resolve/ console/health/ ^signup/?$ batches/ webhooks/ webhooks/<int:pk>/rotate/
""".split()  # noqa: SIM905


def address_of(route, pk=1):
    return "/" + re.sub(
        r"<(\w+):\w+>", lambda m: {"int": str(pk), "uuid": NO_UUID}.get(m[1], "terms"), re.sub(r"[$^?]", "", route)
    )


NO_UUID = "00000000-0000-0000-0000-000000000000"


@pytest.fixture
def pks(staff, model, settings):
    """By the start of a route, the record that it edits."""
    settings.STRIPE_SECRET_KEY, settings.STRIPE_WEBHOOK_SECRET = "sk_test_x", "whsec_x"
    colleague, ours = person("colleague@example.com", joins=staff.organisation), staff.organisation
    customer = Customer.objects.create(
        wallet_id=ours.wallet_id, stripe_id="cus_1", livemode=False, email=staff.user.email
    )
    terms = {"threshold_nanos": 5 * 10**9, "amount_nanos": 20 * 10**9, "monthly_ceiling_nanos": 50 * 10**9}
    AutoTopUp.objects.create(customer=customer, state="on", card_id="pm_1", consented_at=timezone.now(), **terms)
    consent.choose(ours, staff.user, days=30)
    ours.sso_domains.create(name="example.com", proved_at=timezone.now())
    Connection.objects.create(organisation=ours, issuer="https://id.test", client_id="a", default_role="developer")
    policies.publish("terms", "First terms", None)
    for name in ("second", "third"):
        offers.offer_model(name, "main", None, input_price_nanos=1, output_price_nanos=1, context_length=9)
    return {
        "keys/": staff.key.pk,
        "webhooks/": endpoints.create(staff.member, "https://hooks.test/")[0].pk,
        "team/": colleague.member.pk,
        "console/models/aliases/": aliases.point("latest", "tiny", None).pk,
        "console/models/": model.pk,
        "console/fleet/pools/": model.pools.get().pk,
        "console/fleet/workers/": adding.register("http://gpu-1.test:8001", "main", None).pk,
        "console/organisations/": ours.pk,
        "console/tiers/": Tier.objects.create(name="Gold").pk,
        "console/users/": colleague.user.pk,
        "console/groups/": Group.objects.create(name="Support").pk,
        "": None,
    }


def test_every_page_that_takes_a_post_is_known_to_be_an_edit_or_not(staff):
    def takes(method, route):
        staff.browser.force_login(staff.user)
        return staff.browser.generic(method, address_of(route)).status_code != 405

    ours = (route for route, view in all_routes() if view.__module__.startswith("draftline_web."))
    assert {route for route in ours if takes("GET", route) and takes("POST", route)} == {*EDITS, *NOT_EDITS}


@pytest.mark.parametrize("route", EDITS)
def test_a_save_changes_only_what_was_typed_and_a_rival_change_is_told(staff, pks, route, monkeypatch):
    field, theirs, mine, others = EDITS[route]
    others = {name: each.format(permission=Permission.objects.first().pk) for name, each in others.items()}
    address = address_of(route, next(pk for start, pk in pks.items() if route.startswith(start)))
    days = iter(range(40, 50))
    merge, outside = EditForm._merge, len(connection.atomic_blocks)

    def merge_in_a_transaction(form):
        assert len(connection.atomic_blocks) > outside or not form.initial, "it compares outside editing()"
        return merge(form)

    monkeypatch.setattr(EditForm, "_merge", merge_in_a_transaction)

    def save(form, **typed):
        each_time = {"consent": "on", "starts_at": f"{timezone.now() + timedelta(days=next(days)):%Y-%m-%dT%H:%M}"}
        return staff.browser.post(address, form | each_time | typed)

    def stored(*names):
        form = edit_form(staff.browser.get(address))
        return [form[name][0] if form[name] else [] for name in names]

    first, second, third = (edit_form(staff.browser.get(address)) for _ in range(3))
    assert save(first, **{field: theirs}).status_code == 302
    assert save(second, **others).status_code == 302
    assert stored(field, *others) == [theirs, *others.values()]
    if mine is not None:
        told = save(third, **{field: mine})
        assert "changed after you opened the page" in text(told, f"id_{field}_error")
        assert (edit_form(told)[field], stored(field)) == ([mine], [theirs])
        assert save(edit_form(told)).status_code == 302
        assert stored(field)[0] in (mine, f"{mine}.00") and stored(*others) == list(others.values())


def test_a_model_that_was_made_private_and_dearer_stays_so(staff, owner, model):
    address = f"/console/models/{model.pk}/"
    stale = edit_form(staff.browser.get(address))
    edit(staff.browser, address, output_price_nanos="9", is_private="on", private_to=owner.user.email)
    staff.browser.post(address, stale | {"context_length": 4096})
    facts = Model.objects.values_list("output_price_nanos", "is_private", "private_to", "context_length").get()
    assert facts == (9 * 10**9, True, owner.organisation.pk, 4096)


@pytest.mark.parametrize("is_applied", [False, True])
def test_a_scheduled_price_that_starts_while_the_form_is_open_stays(staff, model, is_applied):
    address = f"/console/models/{model.pk}/"
    change = price_changes.schedule(model, None, starts_at=timezone.now() + timedelta(days=1), output_price_nanos=10**9)
    stale = edit_form(staff.browser.get(address))
    PriceChange.objects.filter(pk=change.pk).update(starts_at=timezone.now())
    if is_applied:
        price_history.apply_all_due()
    told = staff.browser.post(address, stale | {"output_price_nanos": "0.5"})
    assert "is now “1.00”" in text(told, "id_output_price_nanos_error")
    staff.browser.post(address, stale | {"context_length": 4096})
    assert Model.objects.values_list("output_price_nanos", "context_length").get() == (10**9, 4096)


def test_a_page_that_was_opened_while_traffic_was_kept_does_not_turn_that_on_again(owner):
    consent.choose(owner.organisation, owner.user, days=30)
    stale = edit_form(owner.browser.get("/privacy/"))
    consent.choose(owner.organisation, owner.user, days=None)
    assert "Nothing is kept now" in text(owner.browser.post("/privacy/", stale | {"shares": "on"}), "id_days_error")
    assert consent.of(owner.organisation).days is None


@pytest.mark.django_db(transaction=True)
def test_of_rival_saves_at_the_same_instant_one_wins_and_the_others_are_told(model):
    address = f"/console/models/{model.pk}/"
    browsers = [person(f"staff{n}@example.com", is_staff=True, is_superuser=True).browser for n in range(4)]
    forms = [edit_form(each.get(address)) | {"context_length": 100 + n} for n, each in enumerate(browsers)]
    answers = at_once(*(partial(each.post, address, form) for each, form in zip(browsers, forms, strict=True)))
    statuses = [each.status_code for each in answers]
    assert sorted(statuses) == [200, 200, 200, 302]
    assert Model.objects.get().context_length == 100 + statuses.index(302)


def test_stored_values_that_the_form_would_refuse_do_not_block_another_change(staff, model):
    model.pools.clear()
    pool = pools.named("spare")
    worker = adding.register("http://gpu-1.test:8001", pool.name, None)
    edit(staff.browser, f"/console/models/{model.pk}/", enabled=[])
    assert not Model.objects.get().enabled
    # What is typed is still checked.
    refused = edit(staff.browser, f"/console/fleet/workers/{worker.pk}/", max_concurrency="")
    assert "required" in text(refused, "id_max_concurrency_error")
