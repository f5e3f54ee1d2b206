from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from draftline.catalogue import access, aliases, announcements, offers, price_changes, price_history
from draftline.catalogue.models import Model, PriceChange
from draftline.core.errors import DraftlineError
from draftline.fleet.models import Pool
from draftline.fleet.pools import compatibility, pools
from draftline.fleet.workers import adding
from draftline.gateway import lookups
from draftline.outbox.models import Notice
from tests.support.calls import Api, answer
from tests.support.scripted_worker import ScriptedWorker
from tests.web.reading import submit, text

pytestmark = pytest.mark.postgres

TOMORROW = timezone.now() + timedelta(days=1)


@pytest.fixture(autouse=True)
def _always_fresh(monkeypatch):
    monkeypatch.setattr(lookups, "FRESH_SECONDS", 0)


@pytest.fixture
def tiny(worker):
    return Model.objects.get()


def another(name, **terms):
    model, _ = offers.offer_model(name, "main", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
    offers.save_model(model, None, **terms)
    return model


def change(staff, model, **terms):
    return staff.browser.patch(f"/api/v1/models/{model.pk}", terms, "application/json").json()


def news():
    announcements.sweep()
    return list(Notice.objects.order_by("pk").values_list("organisation__name", "subject"))


def test_a_private_model_is_nowhere_for_others_until_it_is_public(api, gateway, tiny, owner, stranger, staff, client):
    stranger.give("1")
    theirs = Api(gateway.url, stranger.secret)
    aliases.point("latest", "tiny", None)
    assert change(staff, tiny, private_to=[owner.user.email])["data"]["private_to"] == [owner.organisation.slug]
    assert api.chat().status_code == 200 and "tiny Private" in text(owner.browser.get("/models/"))
    for name in ("tiny", "latest"):
        assert answer(theirs.chat(model=name)).error["message"].startswith(f"There is no model named '{name}'")
        assert stranger.program.get(f"/v1/models/{name}").status_code == 404
    for page in ("/", "/models/", "/status/", "/quickstart/", "/playground/", "/keys/"):
        assert all("tiny" not in each.get(page).text for each in (client, stranger.browser))
    assert theirs.get("/v1/models") == []
    change(staff, tiny, private_to=None)
    assert theirs.chat().status_code == 200


def test_an_alias_is_served_as_its_model_and_follows_a_move(api, tiny, staff):
    another("big")
    submit(staff.browser, "/console/models/aliases/", name="acme/stable", target="TINY")
    staff.browser.put("/api/v1/aliases/default", {"target": "acme/stable"}, "application/json")
    assert api.get("/v1/generation", id=answer(api.chat(model="Default")).id)["model"] == "tiny"
    assert {each["id"]: each["aliases"] for each in api.get("/v1/models")} == {
        "big": [],
        "tiny": ["acme/stable", "default"],
    }
    aliases.point("acme/stable", "big", None)
    assert api.sdk().models.retrieve("default").id == "big"
    assert staff.browser.delete("/api/v1/aliases/acme/stable").status_code == 409


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: aliases.point("c", "C", None), "a loop"),
        (lambda: aliases.point("a", "b", None), "a loop"),
        (lambda: aliases.point("Tiny", "a", None), "hide the model tiny"),
        (lambda: aliases.point("c", "nothing", None), "no model 'nothing'"),
        (lambda: aliases.point("c\0", "tiny", None), "control characters"),
        (lambda: another("B"), "The alias B would hide it"),
        (lambda: offers.remove_model(Model.objects.get(), None), "The alias a names it"),
    ],
)
def test_an_alias_that_loops_or_hides_a_model_is_refused(tiny, act, cause):
    aliases.point("a", "tiny", None)
    aliases.point("b", "a", None)
    with pytest.raises(DraftlineError, match=cause):
        act()
    assert aliases.model_ids() == {"a": tiny.pk, "b": tiny.pk}


def test_a_retirement_is_mailed_ahead_and_then_its_404_names_the_successor(api, tiny, staff, stranger):
    newest = another("newest")
    middle = another("middle", retires_at=TOMORROW, successor=newest)
    api.chat()
    assert change(staff, tiny, retires_at="2020-01-01T00:00")["error"]["param"] == "retires_at"
    change(staff, tiny, retires_at=TOMORROW.isoformat(), successor="middle")
    assert change(staff, newest, successor="tiny")["error"]["param"] == "successor"
    assert news() == news() == [("owner", f"tiny retires on {TOMORROW:%Y-%m-%d}")] and Notice.objects.get().to_everyone
    assert "Its successor is middle" in text(stranger.browser.get("/models/")) and api.chat().status_code == 200

    Model.objects.filter(pk__in=[tiny.pk, middle.pk]).update(retires_at=timezone.now())
    refused = answer(api.chat())
    assert (refused.status, refused.error["code"]) == (404, "model_not_found")
    assert refused.error["message"].endswith("Use its successor, newest.")
    assert [each["id"] for each in api.get("/v1/models")] == ["newest"]
    offers.save_model(newest, None, is_private=True)
    assert "newest" not in answer(api.chat()).error["message"]


def test_a_scheduled_price_applies_from_its_moment_with_no_job_and_stays_in_the_history(api, tiny, staff, stranger):
    assert answer(api.chat()).usage["cost"] == Decimal("0.000034")
    prices = {"input_price_nanos": "1", "output_price_nanos": "4", "starts_at": f"{TOMORROW:%Y-%m-%dT%H:%M}"}
    submit(staff.browser, f"/console/models/{tiny.pk}/prices/", **prices, discount_percent=50)
    assert news() == news() == [("owner", f"The prices of tiny rise on {TOMORROW:%Y-%m-%d}")]
    assert "Output: $4.00 (from $2.00)" in Notice.objects.get().body
    assert api.get("/v1/models")[0]["price_changes"][0]["pricing"]["completion"] == "0.000004"
    assert answer(api.chat()).usage["cost"] == Decimal("0.000034")

    PriceChange.objects.filter(is_applied=False).update(starts_at=timezone.now())
    for _ in ("before the job", "after it"):
        assert answer(api.chat()).usage["cost"] == Decimal("0.000058")
        assert api.get("/v1/models")[0]["pricing"]["completion"] == "0.000004"
        price_history.apply_all_due()
    change(staff, tiny, output_price=3)
    history = staff.browser.get(f"/api/v1/models/{tiny.pk}/prices").json()["data"]
    assert [each["output_price"] for each in history] == [3, 4, 2] and len(news()) == 1
    assert staff.browser.delete(f"/api/v1/models/{tiny.pk}/prices/{history[1]['id']}").status_code == 409
    change(staff, tiny, output_price=9)
    assert "rose on" in news()[-1][1]


def test_those_who_were_told_are_told_when_it_is_called_off(api, tiny):
    api.chat()
    rise = price_changes.schedule(tiny, None, starts_at=TOMORROW, input_price_nanos=5 * 10**9)
    offers.save_model(tiny, None, retires_at=TOMORROW)
    news()
    price_changes.cancel(rise, None)
    offers.save_model(tiny, None, retires_at=None)
    assert [subject for _, subject in news()[2:]] == [
        "The price change for tiny is cancelled",
        "The retirement of tiny has changed",
    ]


def test_speculation_off_goes_to_the_twin_and_without_one_is_refused(api, worker, owner):
    off, main = {"speculation": {"mode": "off"}}, worker.row.pool
    pools.change(main, None, drafter="dflash2")
    assert answer(api.chat(**off)).error["param"] == "speculation.mode"
    with closing(ScriptedWorker(speculates=False)) as plain:
        twin = adding.register(plain.url, "plain", None).pool
        pools.change(main, None, twin=twin)
        usages = [answer(api.chat(**fields)).usage for fields in ({}, off, {})]
        assert (len(worker.requests), len(plain.requests)) == (2, 1)
    assert [each["speculation"]["mode"] for each in usages] == ["exact", "off", "exact"]
    [listed] = api.get("/v1/models")
    assert "speculation" in listed["supported_parameters"] and not listed["reproducible"]
    assert '"why_no_race": ""' in owner.browser.get("/playground/").text
    for pool, wrong in ((twin, {"drafter": "x"}), (twin, {"twin": main}), (main, {"twin": main})):
        with pytest.raises(DraftlineError, match="twin"):
            pools.change(pool, None, **wrong)


def test_a_twin_serves_the_same_model_to_the_same_people(tiny, owner):
    main, plain = tiny.pools.get(), Pool.objects.create(name="plain", served_model="another")
    pools.change(main, None, served_model="tiny")
    with pytest.raises(DraftlineError, match="plain serves another"):
        pools.change(main, None, twin=plain)
    pools.change(plain, None, served_model="tiny")
    pools.change(main, None, twin=plain)
    with pytest.raises(DraftlineError, match="main serves tiny"):
        pools.change(Pool.objects.get(name="plain"), None, served_model="another")
    assert "tiny is published with" in compatibility.short_context(plain, 2)
    scope = access.scope_in(owner.organisation.pk)
    assert access.twin_for(main, scope) == plain
    main.dedicated_to = owner.organisation
    assert access.twin_for(main, scope) is None


def test_nothing_changes_prices_that_a_scheduled_change_would_undo(tiny):
    first, last = (
        price_changes.schedule(tiny, None, starts_at=TOMORROW + timedelta(days), input_price_nanos=days)
        for days in (1, 2)
    )
    for act in (
        lambda: offers.save_model(Model.objects.get(), None, output_price_nanos=5),
        lambda: price_changes.schedule(tiny, None, starts_at=TOMORROW, output_price_nanos=5),
        lambda: price_changes.cancel(first, None),
    ):
        with pytest.raises(DraftlineError, match=f"would undo this. Cancel it .its id is {last.pk}"):
            act()
    assert Model.objects.get().output_price_nanos == 2 * 10**9 and PriceChange.objects.count() == 3


def test_a_retirement_names_no_unpublished_successor_and_saving_the_form_does_not_move_it(api, tiny, staff):
    api.chat()
    offers.save_model(tiny, None, retires_at=TOMORROW.replace(second=7), successor=another("next", enabled=False))
    news()
    terms = {"name": "tiny", "input_price_nanos": 1, "output_price_nanos": 2, "pools": tiny.pools.get().pk}
    life = {"enabled": "on", "retires_at": f"{TOMORROW:%Y-%m-%dT%H:%M}", "successor": tiny.successor_id}
    staff.browser.post(f"/console/models/{tiny.pk}/", terms | life | {"context_length": 98, "discount_percent": 50})
    assert Model.objects.get(name="tiny").context_length == 98
    assert len(news()) == 1 and "successor" not in Notice.objects.get().body


def test_a_smaller_discount_is_mailed_as_a_rise_and_a_larger_one_is_not(api, tiny):
    api.chat()
    offers.save_model(tiny, None, discount_percent=60)
    assert news() == []
    price_changes.schedule(tiny, None, starts_at=TOMORROW, discount_percent=25)
    assert news() == [("owner", f"The prices of tiny rise on {TOMORROW:%Y-%m-%d}")]
    assert "at 25% off:\n\nInput: $0.75 (from $0.40)" in Notice.objects.get().body
