import re
from contextlib import closing

import pytest
from django.contrib.auth.models import Permission
from django.db import connection
from django.test.utils import CaptureQueriesContext

from draftline.accounts.models import AuditEvent
from draftline.catalogue import offers, pins
from draftline.catalogue.models import Model
from draftline.core.rest import routes
from draftline.core.rest.access import Staff
from draftline.fleet import load
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import join_tokens, pools
from draftline.fleet.workers import adding, controls
from tests.support.people import person
from tests.support.scripted_worker import ScriptedWorker

TERMS = {"input_price_nanos": 1, "output_price_nanos": 1, "context_length": 99}


@pytest.fixture
def call(staff):
    def call(method, route, body=None):
        return getattr(staff.browser, method)(f"/api/v1/{route}", body, content_type="application/json")

    return call


@pytest.fixture
def pool(db):
    return pools.named("main")


def data(response):
    assert response.status_code in (200, 201), response.text
    return response.json()["data"]


def refusal(response):
    return response.status_code, response.json()["error"]["param"]


def test_each_route_is_described_and_needs_both_staff_and_its_permission(client, owner, staff):
    owner.user.user_permissions.set(Permission.objects.all())
    support = person("support@example.com", is_staff=True)
    described = client.get("/api/v1/schema").json()["paths"]
    for_staff = [
        it for it in routes.urlpatterns() if any(isinstance(a, Staff) for a in it.callback.cls.access.values())
    ]
    assert len(for_staff) > 40
    for route in for_staff:
        path = re.sub(r"<\w+:(\w+)>", r"{\1}", f"/{route.pattern}").replace("{pk}", "{id}")
        needs = {method: access.permission for method, access in route.callback.cls.access.items()}
        assert {method.upper() for method in described[path]} == set(needs)
        for method, permission in needs.items():
            assert Permission.objects.filter(codename=permission.partition(".")[2]).exists()
            for caller in (client, staff.program, owner.browser, support.browser):
                assert caller.generic(method, re.sub(r"{\w+}", "1", path)).status_code == 403


def test_a_pool_is_added_changed_given_a_token_and_removed(call, owner):
    made = data(call("post", "pools", {"name": "h100", "gpu_hour_cost": "$2.50", "dedicated_to": owner.user.email}))
    route = f"pools/{made['id']}"
    assert not made["has_join_token"]
    assert refusal(call("post", "pools", {"name": "h100"})) == (409, "name")

    settings = data(call("patch", route, {"fallback": True}))["settings"]
    assert settings == made["settings"] | {"fallback": True}
    assert (settings["gpu_hour_cost"], settings["dedicated_to"]) == (2.5, owner.organisation.slug)
    assert data(call("patch", route, settings | {"dedicated_to": None}))["settings"]["dedicated_to"] is None

    answer = call("post", f"{route}/token")
    assert (join_tokens.pool_of(data(answer)["token"]).name, answer["cache-control"]) == ("h100", "no-store")
    assert data(answer)["command"].endswith("--preset PRESET --host 0.0.0.0 --join http://testserver")
    assert data(call("get", route))["has_join_token"]
    assert call("delete", route).status_code == 204
    assert set(AuditEvent.objects.filter(action__startswith="pool.").values_list("actor")) == {("staff@example.com",)}


def test_a_pool_shows_its_load_its_workers_by_status_and_how_many_it_wants(call, pool):
    pools.change(pool, None, max_workers=10, target_load_percent=50)
    first, second, third = (adding.register(f"http://gpu-{n}.test", "main", None, max_concurrency=4) for n in "123")
    controls.drain(third, None)
    for gateway in "ab":
        carried = {"main": {"running": 3, "queued": 1, "demand": 4}}
        load.report(gateway, carried, {first.url: 2, third.url: 1}, [second.url])
    [shown] = data(call("get", "pools"))
    assert (shown["running"], shown["queued"], shown["wanted_workers"]) == (6, 2, 4)
    assert shown["workers"] == {"ready": 1, "loading": 0, "ejected": 1, "silent": 0, "draining": 1, "drained": 0}
    assert refusal(call("delete", f"pools/{pool.pk}"))[0] == 409


def test_a_bad_setting_names_its_field_and_changes_nothing(call, pool):
    mistakes = {
        "name": ["other"],
        "wieght": [1],
        "weight": [-1, 10**7, 10**30, None],
        "served_model": ["a\0", "a\nb", "x" * 201],
        "default_parameters": [[], None, {"temperature": "hot"}, {"\0": 1}],
        "supported_parameters": [["tool"], [[]], "tools"],
        "dedicated_to": ["", []],
        "min_workers": [1],
        "target_load_percent": [0],
        "gpu_hour_cost": [-1, "1,5", None],
    }
    before = Pool.objects.values().get()
    for field, values in mistakes.items():
        for value in values:
            assert refusal(call("patch", f"pools/{pool.pk}", {"paid_weight": 9, field: value})) == (400, field), value
    assert Pool.objects.values().get() == before


def test_a_model_is_offered_repriced_moved_to_another_pool_and_removed(call, pool, owner):
    new = {"name": "big", "pools": ["main"], "input_price": "0.10", "output_price": 0.4, "context_length": 8192}
    made = data(call("post", "models", new))
    route = f"models/{made['id']}"
    assert [model["id"] for model in data(owner.program.get("/v1/models"))] == ["big"]
    assert refusal(call("post", "models", new | {"name": "BIG"})) == (409, "name")
    assert refusal(call("patch", route, {"cached_input_price": 1})) == (400, "cached_input_price")
    assert call("patch", route, {"pools": ["canary"]}).status_code == 404

    pools.named("canary")
    changes = {"pools": ["canary"], "cached_input_price": 0, "enabled": False}
    assert data(call("patch", route, changes)) == made | changes
    assert data(call("get", "models")) == [made | changes]
    assert data(owner.program.get("/v1/models")) == []
    assert call("delete", route).status_code == 204
    assert not Model.objects.exists()


def test_a_worker_is_added_by_address_drained_resumed_and_removed(call, pool):
    pools.change(pools.named("other"), None, served_model="another")
    with closing(ScriptedWorker()) as worker:
        assert "serves scripted" in call("post", "workers", {"url": worker.url, "pool": "other"}).text
        made = data(call("post", "workers", {"url": f"{worker.url}/v1", "pool": "main"}))
        for url in (worker.url, "localhost"):
            assert refusal(call("post", "workers", {"url": url, "pool": "main"})) == (400, "url")
    route = f"workers/{made['id']}"
    assert (made["url"], made["joined"], data(call("get", "workers?pool=other"))) == (worker.url, False, [])
    Worker.objects.update(figures={"cache_usage": 0.5})
    assert data(call("get", route))["figures"] == {"cache_usage": 0.5}
    assert data(call("patch", route, {"max_concurrency": 4}))["max_concurrency"] == 4
    assert [data(call("post", f"{route}/{verb}"))["status"] for verb in ("drain", "resume")] == ["draining", "ready"]
    assert call("delete", route).status_code == 204
    for gone in (route, f"workers/{10**30}"):
        assert call("post", f"{gone}/drain").status_code == 404


def test_a_key_is_pinned_and_unpinned(call, pool, owner, stranger):
    new = {"organisation": owner.user.email, "pool": "main", "key": owner.key.pk}
    assert [call("post", "pins", new).status_code for _ in range(2)] == [201, 200]
    assert refusal(call("post", "pins", new | {"key": stranger.key.pk})) == (400, "key")
    assert refusal(call("patch", f"pools/{pool.pk}", {"dedicated_to": stranger.user.email})) == (409, "dedicated_to")
    assert data(call("get", f"pins?organisation={stranger.user.email}")) == []
    [pin] = data(call("get", "pins?pool=main"))
    assert call("delete", f"pins/{pin['id']}").status_code == 204
    assert data(call("get", "pins")) == []


def test_margins_are_exact_and_a_bad_range_names_its_field(call, owner):
    owner.give("1")
    owner.spend()
    [main] = data(call("get", "margins?days=2"))["pools"]
    assert (main["pool"], main["revenue"], main["margin_share"], main["tokens"]) == ("main", 0.0002, 1, 150)
    for query, field in (("days=0", "days"), ("start=soon", "start"), ("end=0001-01-01", "end")):
        assert refusal(call("get", f"margins?{query}")) == (400, field)


@pytest.mark.parametrize("route", ["pools", "models", "workers", "pins", "margins"])
def test_a_list_costs_the_same_queries_at_any_length(call, owner, route):
    counts = set()
    for number in range(3):
        offers.offer_model(f"m{number}", f"p{number}", None, **TERMS)
        pool = adding.register(f"http://gpu-{number}.test", f"p{number}", None).pool
        pools.change(pool, None, dedicated_to=owner.organisation)
        pins.add(owner.organisation, pool, None, key=owner.key.pk)
        with CaptureQueriesContext(connection) as queries:
            assert data(call("get", route))
        counts.add(len(queries))
    assert len(counts) == 1
