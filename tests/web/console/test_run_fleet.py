import pytest
from django.contrib.auth.models import Permission

from draftline.catalogue.models import Model
from draftline.fleet import load
from draftline.fleet.drafters import versions
from draftline.fleet.models import Pool, Uptime
from draftline.fleet.pools import gauges, join_tokens
from draftline.fleet.workers import adding, uptime
from draftline.tuning import consent, jobs
from draftline_billing.database import utc_today
from tests.support.people import person
from tests.support.service_tiers import LINE
from tests.support.traffic import keep
from tests.web.reading import once, submit, text

SETTINGS = {"min_workers": 1, "max_workers": 4, "target_load_percent": 70, "weight": 100, "gpus_per_worker": 1}


@pytest.fixture
def pool(model):
    return model.pools.get()


def test_the_fleet_shows_each_worker_and_drains_it(staff, owner, pool):
    worker = adding.register("http://gpu-1:8000", "main", None, max_concurrency=8)
    memory = {"gpu_memory_used_bytes": 61 << 30, "gpu_memory_total_bytes": 80 << 30}
    uptime.record(worker.pk, {"waiting": 2, "tokens_per_second": 912.4, "acceptance_length": 3.1, **memory})
    load.report("a gateway", {"main": {"running": 5, "queued": 3, "demand": 8}}, {worker.url: 5}, [])
    owner.give("5")
    owner.spend()
    fleet = text(staff.browser.get("/console/", follow=True), "fleet")
    assert "Ready 5 of 8 2 912 3.10 61 of 80 GiB" in fleet and "Queued 3" in fleet and "7 days $0.0002 100%" in fleet
    assert "Draining" in text(staff.browser.post(f"/console/fleet/workers/{worker.pk}/drain/", follow=True), "fleet")
    assert "Ready" in text(staff.browser.post(f"/console/fleet/workers/{worker.pk}/resume/", follow=True), "fleet")


def test_a_pools_use_and_what_batches_added_are_shown_with_their_present_load(staff, owner, pool):
    owner.give("5")
    owner.spend(slot_ms=3000)
    owner.spend(**LINE, slot_ms=6000)
    assert "main Not recorded" in text(staff.browser.get("/console/money/"), "use")
    Uptime.objects.create(day=utc_today(), pool="main", url="a", slot_seconds=10)
    load.report("a gateway", {"main": {"spare": 6, "backlog": 2}}, {}, [])
    use = "Live 30.0% Batch 60.0% Idle 10.0%"
    assert f"main {use} 0.0 $0.0001 $0.00 $0.0001" in text(staff.browser.get("/console/money/"), "use")
    for address in ("/console/fleet/", f"/console/fleet/pools/{pool.pk}/"):
        page = text(staff.browser.get(address))
        assert "Batch and flex 6 Backlog 2 slots" in page and f"Batches added $0.0001 Use, 7 days {use}" in page
    listed = staff.browser.get(f"/api/v1/pools/{pool.pk}").json()["data"]
    assert (listed["running"], listed["spare"], listed["backlog"]) == (0, 6, 2)
    scraped = gauges.exposition().decode().splitlines()
    assert {'draftline_pool_spare{pool="main"} 6.0', 'draftline_pool_backlog{pool="main"} 2.0'} <= set(scraped)
    [margin] = staff.browser.get("/api/v1/margins").json()["data"]["pools"]
    assert (margin["use"], margin["batch_margin"]) == ({"live": 0.3, "batch": 0.6, "idle": 0.1}, 0.0001)


def test_a_new_pool_comes_with_a_join_command_that_a_reload_does_not_end(staff):
    def token_in(page):
        return text(page, "command").split()[0].partition("=")[2]

    first = token_in(submit(staff.browser, "/console/fleet/pools/new/", name="h100", gpu_hour_cost_nanos="2.50"))
    pool = join_tokens.pool_of(first)
    assert (pool.name, pool.gpu_hour_cost_nanos) == ("h100", 2_500_000_000)
    address = f"/console/fleet/pools/{pool.pk}/token/"
    form = {"once": once(staff.browser.get(address))}
    second = token_in(staff.browser.post(address, form))
    staff.browser.post(address, form)
    assert second != first and join_tokens.pool_of(second) == pool


def test_scaling_bounds_are_saved_or_explained(staff, pool):
    address = f"/console/fleet/pools/{pool.pk}/"
    refused = staff.browser.post(address, SETTINGS | {"min_workers": 9, "gpu_hour_cost_nanos": "2"})
    assert "cannot be more than the maximum" in text(refused, "id_min_workers_error")
    staff.browser.post(address, SETTINGS | {"gpu_hour_cost_nanos": "2"})
    assert Pool.objects.values_list("min_workers", "max_workers", "gpu_hour_cost_nanos").get() == (1, 4, 2 * 10**9)


def test_a_model_is_priced_in_private_and_then_published(staff, pool, client):
    terms = {"name": "big", "input_price_nanos": "0.5", "output_price_nanos": "$2", "context_length": 4096}
    terms["discount_percent"] = 50
    staff.browser.post("/console/models/new/", terms | {"pools": pool.pk})
    assert "big" not in text(client.get("/models/"))
    address = f"/console/models/{Model.objects.get(name='big').pk}/"
    refused = staff.browser.post(address, terms | {"pools": pool.pk, "output_price_nanos": "-2"})
    assert "cannot be negative" in text(refused, "id_output_price_nanos_error")
    staff.browser.post(address, terms | {"pools": pool.pk, "enabled": "on"})
    assert "Input $0.50 Cached input $0.50 Output $2.00" in text(client.get("/models/"))


def test_a_drafter_is_added_rolled_out_and_by_a_double_click_rolled_back_one_version(staff, pool):
    for name in ("acme/first", "acme/second"):
        submit(staff.browser, f"/console/fleet/pools/{pool.pk}/add-drafter/", hub_id=name)
        roll_out = f"/console/fleet/drafters/{versions.listed(pool).last().pk}/roll-out/"
        assert "has not been judged" in text(staff.browser.post(roll_out, follow=True))
        staff.browser.post(roll_out, {"unjudged": ""})
    address = f"/console/fleet/pools/{pool.pk}/roll-back/"
    form = {"once": once(staff.browser.get(address))}
    for _ in range(2):
        staff.browser.post(address, form)
    assert versions.current(pool).hub_id == "acme/first"


def test_tuning_starts_once_there_is_traffic_and_can_be_cancelled(staff, owner, pool):
    address, job = f"/console/fleet/pools/{pool.pk}/tune/", {"minutes": 5, "max_tokens": 64, "target": "acme/tiny"}
    assert "at least 64 different kept prompts" in text(staff.browser.post(address, job))
    consent.choose(owner.organisation, owner.user, days=1, shares=True)
    keep(owner, *map(str, range(jobs.MIN_PROMPTS)))
    assert ": queued" in text(staff.browser.post(address, job, follow=True), "drafters")
    cancel = f"/console/fleet/tunings/{jobs.listed().get().pk}/cancel/"
    assert ": cancelled" in text(staff.browser.post(cancel, follow=True), "drafters")


def test_staff_who_may_only_look_can_change_nothing(pool):
    watcher = person("watcher@example.com", is_staff=True)
    watcher.user.user_permissions.set(Permission.objects.filter(codename="view_pool"))
    address = f"/console/fleet/pools/{pool.pk}/"
    assert "Save settings" not in text(watcher.browser.get(address))
    assert watcher.browser.post(address, SETTINGS | {"gpu_hour_cost_nanos": "2"}).status_code == 403
    assert watcher.browser.get("/console/money/").status_code == 403
