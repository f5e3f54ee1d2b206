"""Contract prices, credit lines and rented pools, as a caller meets them."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import time_machine
from django.utils import timezone

from draftline.catalogue import announcements, offers, price_changes
from draftline.catalogue.models import Contract
from draftline.fleet.pools import pools
from draftline.fleet.rent import hours
from draftline.fleet.workers import adding
from draftline.gateway import lookups
from draftline.outbox.models import Notice
from tests.support.admin_commands import admin
from tests.support.calls import Api, answer
from tests.support.contracts import give_line, rent_out, seen
from tests.support.people import caller_of, person
from tests.support.scripted_worker import ScriptedWorker
from tests.web.reading import text

pytestmark = pytest.mark.postgres


@pytest.fixture(autouse=True)
def _nothing_cached(monkeypatch):
    monkeypatch.setattr(lookups, "FRESH_SECONDS", 0)


def cost(api, **fields):
    """Ten tokens in and five out, which is 20,000 nano-dollars at list prices."""
    return answer(api.chat(max_tokens=5, **fields)).usage["cost"] * 10**9


def day(days):
    return f"{timezone.now() + timedelta(days):%Y-%m-%d}"


def change(staff, owner, **fields):
    return staff.browser.patch(f"/api/v1/organisations/{owner.organisation.slug}/contract", fields, "application/json")


def test_only_its_organisation_pays_and_sees_a_discount(api, gateway, owner, stranger, client):
    stranger.give("1")
    other = Api(gateway.url, stranger.secret)
    admin("set-contract", owner.organisation.slug, "--discount", 20)
    assert (cost(api), cost(other), cost(api, service_tier="flex")) == (16_000, 20_000, 8_000)
    [ours], [theirs] = api.get("/v1/models"), other.get("/v1/models")
    assert (ours["pricing"]["prompt"], ours["list_pricing"]["prompt"]) == ("0.0000008", "0.000001")
    assert (ours["contract"], theirs["contract"]) == ({"percent_off": 20, "ends_at": None}, None)
    assert theirs["pricing"] == theirs["list_pricing"] == ours["list_pricing"]
    assert "Your contract: 20% off" in text(owner.browser.get("/models/"))
    for browser in (stranger.browser, client):
        assert "$0.80" not in (shown := text(browser.get("/models/"))) and "contract" not in shown
    receipt = api.get("/v1/generation", id=owner.organisation.receipts.earliest("pk").request_id)
    assert (receipt["prices"]["input"], receipt["price_basis"]) == (Decimal("0.8"), "contract")
    assert stranger.organisation.receipts.get().price_basis == "list"


def test_a_models_own_prices_come_before_a_discount_and_hold_from_a_date_to_a_date(api, owner, staff):
    change(staff, owner, percent_off=50)
    own = {"model": "tiny", "input_price": "0.1", "output_price": "0.2"}
    assert change(staff, owner, **own, starts_at=day(2), ends_at=day(4)).status_code == 200
    coming = api.get("/v1/models")[0]["price_changes"]
    assert [(each["starts_at"][:10], each["pricing"]["prompt"]) for each in coming] == [
        (day(2), "0.0000001"),
        (day(4), "0.0000005"),
    ]
    starts_at, ends_at = (datetime.fromisoformat(day(days)).replace(tzinfo=UTC) for days in (2, 4))
    fleet, scope, second = lookups.load_fleet(), caller_of(owner.organisation).scope, timedelta(seconds=1)
    for moment, nanos in (
        (starts_at - second, 5 * 10**8),
        (starts_at, 10**8),
        (ends_at - second, 10**8),
        (ends_at, 5 * 10**8),
    ):
        with time_machine.travel(moment, tick=False):
            assert fleet.offer("tiny", scope).price.input_nanos == nanos


def test_setting_a_discount_again_replaces_it_and_keeps_its_end(worker, owner):
    slug = owner.organisation.slug
    admin("set-contract", slug, "--discount", 20, "--ends-at", day(9))
    for _ in range(2):
        [now] = admin("set-contract", slug, "--discount", 25)["prices"]
    assert (now["percent_off"], now["ends_at"][:10], Contract.objects.count()) == (25, day(9), 2)
    [_, later] = admin("set-contract", slug, "--discount", 5, "--starts-at", day(9))["prices"]
    assert [each["id"] for each in admin("end-contract", later["id"])["prices"]] == [now["id"]]
    assert admin("end-contract", now["id"])["prices"] == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"percent_off": 5, "starts_at": day(3)}, "overlaps contract"),
        ({"percent_off": 5, "starts_at": day(0), "credit_line": 900}, "20% off every model, from"),
        ({"percent_off": 5, "starts_at": day(-2)}, "has passed"),
        ({"percent_off": 5, "starts_at": day(12), "ends_at": day(11)}, "end before it starts"),
        ({"percent_off": 101}, "less than or equal to 100"),
        ({"ends_at": day(5)}, "Give a discount"),
        ({"percent_off": 5, "model": "tiny", "input_price": 1}, "not both"),
        ({"input_price": 1, "output_price": 1}, "Name the model"),
        ({"model": "tiny", "input_price": 1}, "output price too"),
        ({"model": "tiny", "input_price": 1, "cached_input_price": 2, "output_price": 1}, "more than the input"),
        ({"credit_line": -5}, "cannot be negative"),
    ],
)
def test_a_bad_contract_is_refused_with_its_cause_and_changes_nothing(worker, owner, staff, fields, cause):
    before = change(staff, owner, percent_off=20, ends_at=day(10), credit_line=500).json()
    assert cause in change(staff, owner, **fields).json()["error"]["message"]
    assert owner.browser.get("/api/v1/contract").json() == before


def test_a_price_rise_is_told_at_each_organisations_own_prices(worker, owner, stranger, staff):
    renter, model = person("renter@example.net"), offers.find_model("tiny")
    offers.offer_model("tiny", "theirs", None)
    rent_out(model.pools.get(name="theirs"), renter, "2")
    change(staff, owner, percent_off=20)
    change(staff, stranger, model="tiny", input_price=1, output_price=1)
    for each in (owner, stranger, renter):
        each.give("1")
        each.spend()
    price_changes.schedule(model, None, starts_at=timezone.now() + timedelta(days=3), input_price_nanos=2 * 10**9)
    announcements.sweep()
    [notice] = Notice.objects.filter(key__startswith="price:")
    assert notice.organisation == owner.organisation and "Input: $1.60 (from $0.80)" in notice.body


def test_a_line_is_spent_as_a_balance_is_and_its_402_names_it(penniless, owner):
    assert not caller_of(owner.organisation).is_paying
    give_line(owner, "0.00003")
    assert caller_of(owner.organisation).is_paying
    assert cost(penniless) == 20_000
    credits = penniless.get("/v1/credits")
    assert (credits["balance"], credits["credit_line"]) == (Decimal("-0.00002"), Decimal("0.00003"))
    for line in ("0.00003", "0.00001"):  # too little is left, and then less than nothing
        give_line(owner, line)
        refused = answer(penniless.chat())
        assert refused.status == 402
        assert f"balance of -$0.00002 and your credit line of ${line} cannot" in refused.error["message"]


def test_a_rented_pools_tokens_are_free_until_its_rent_passes_the_limit(penniless, worker, owner, stranger, gateway):
    rent_out(worker.row.pool, owner, "3.60")
    assert cost(penniless) == 0
    assert penniless.get("/v1/models")[0]["rented"] is True
    assert Api(gateway.url, stranger.secret).chat().status_code == 402
    give_line(owner, "0.05")
    seen(worker.row, timezone.now() - timedelta(hours=1), 60)
    hours.charge_due()
    assert (penniless.balance(), penniless.chat().status_code) == (Decimal("-0.06"), 402)
    owner.give("0.01")
    assert cost(penniless) == 0


@pytest.mark.parametrize(("rented", "after_it_fails"), [("main", 20_000), ("spare", 0)])
def test_a_request_pays_as_the_pool_that_answers_it_does(api, worker, owner, stream, rented, after_it_fails):
    with closing(ScriptedWorker(context=8192)) as spare:
        offers.offer_model("tiny", "spare", None)
        adding.register(spare.url, "spare", None)
        for name in ("main", "spare"):
            rent = {"rent_nanos": 10**9} if name == rented else {}
            pools.change(pools.named(name), None, dedicated_to=owner.organisation, is_fallback=name == "spare", **rent)
        assert cost(api, stream=stream) == 20_000 - after_it_fails
        worker.close()
        assert cost(api, stream=stream) == after_it_fails
    bases = dict(owner.organisation.receipts.values_list("pool", "price_basis"))
    assert bases == {"main": "list", "spare": "list", rented: "rent"}


def test_the_consoles_form_keeps_the_end_too(worker, owner, staff):
    admin("set-contract", owner.organisation.slug, "--discount", 20, "--ends-at", day(9))
    staff.browser.post(f"/console/organisations/{owner.organisation.pk}/prices/", {"percent_off": 25})
    [now] = owner.browser.get("/api/v1/contract").json()["data"]["prices"]
    assert (now["percent_off"], now["ends_at"][:10]) == (25, day(9))
