from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db.models import ProtectedError
from django.utils import timezone

from draftline.accounts.models import AuditEvent
from draftline.catalogue import offers
from draftline.catalogue.models import Model, Pin
from draftline.core.errors import DraftlineError
from draftline.fleet import load, lookups
from draftline.fleet.models import Pool, Uptime, Worker
from draftline.fleet.pools import join_tokens, pools
from draftline.fleet.workers import adding, controls
from tests.support.admin_commands import admin, printed, row

URL = "http://gpu-1.test:8001"  # nothing here contacts it
pytestmark = pytest.mark.usefixtures("tiny_offer")


@pytest.fixture
def clock(monkeypatch):
    """Sleeping moves it on, and does what a test has put in `events` for the seconds that have passed."""
    clock = SimpleNamespace(now=0, events={})

    def sleep(seconds):
        clock.now += seconds
        for due in sorted(due for due in clock.events if due <= clock.now):
            clock.events.pop(due)()

    monkeypatch.setattr(controls, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock.now))
    return clock


def test_what_is_said_of_a_pool_is_published_with_its_model(owner):
    admin("set-pool", "main", "--quantization", "fp8", "--defaults", "temperature=0.6, top_k=20")
    admin("set-pool", "main", "--drafter", "guesser", "--parameters", "temperature,top_k,tools", "--thinking-switch=")
    [model] = owner.program.get("/v1/models").json()["data"]
    assert (model["quantization"], model["drafter"]) == ("fp8", "guesser")
    assert model["default_parameters"] == {"temperature": 0.6, "top_k": 20}
    assert model["supported_parameters"] == ["temperature", "top_k", "tools"]


def test_adding_a_pool_prints_its_token_once_and_can_be_repeated(owner):
    line = (
        f"add-pool h100 --served-model org/big --weight 5 --fallback --dedicate-to {owner.user.email} --paid-weight 4 "
        "--kept-for-paid 20 --silence-seconds 60 --min-workers 1 --max-workers 9 --target-load 80 "
        "--worker-concurrency 64 --gpus-per-worker 2 --gpu-hour-cost $2.50"
    )
    first = admin(*line.split())
    assert first["created"] and f"={first['token']} DRAFTLINE_WORKER_API_KEY=" in first["command"]
    events = AuditEvent.objects.count()
    assert (
        admin(*line.split()) == admin("add-pool", "h100") == first | {"created": False, "token": None, "command": None}
    )
    assert AuditEvent.objects.count() == events
    assert first["token"] not in str(list(AuditEvent.objects.values()))
    assert AuditEvent.objects.get(action="pool.changed").details["changes"] == {
        "served_model": "org/big",
        "weight": 5,
        "is_fallback": True,
        "dedicated_to": owner.organisation.slug,
        "paid_weight": 4,
        "kept_for_paid_percent": 20,
        "silence_seconds": 60,
        "min_workers": 1,
        "max_workers": 9,
        "target_load_percent": 80,
        "worker_concurrency": 64,
        "gpus_per_worker": 2,
        "gpu_hour_cost_nanos": 2_500_000_000,
    }
    assert join_tokens.pool_of(first["token"]).dedicated_to == owner.organisation
    shown = printed("set-pool", "h100", "--shared", "--no-fallback", "--weight", 0)
    assert "weight: 0\nfallback: no\ndedicated to: not set" in shown


def test_a_token_from_the_environment_is_never_printed_and_follows_the_variable(monkeypatch):
    for command, token in (("add-pool", "a" * 40), ("add-pool", "b" * 40), ("rotate-token", "c" * 40)):
        monkeypatch.setenv("POOL_TOKEN", token)
        line = [command, "h100", "--token-from-env", "POOL_TOKEN"]
        assert token not in printed(*line) + printed(*line, "--json")
        assert join_tokens.pool_of(token).name == "h100"


def test_a_rotated_token_ends_the_old_one():
    old, new = admin("add-pool", "main")["token"], printed("rotate-token", "main").partition("TOKEN=")[2].split()[0]
    assert join_tokens.pool_of(new).name == "main"
    with pytest.raises(DraftlineError):
        join_tokens.pool_of(old)


def test_the_lists_show_load_status_and_prices():
    admin("set-pool", "main", "--max-workers", 5, "--target-load", 50)
    adding.register(URL, "main", None, max_concurrency=4)
    adding.register("http://gpu-2.test:8001", "spare", None)
    load.report("gateway", {"main": {"running": 4, "queued": 2, "demand": 6, "spare": 1, "backlog": 0}}, {URL: 4}, [])
    assert row("main", "list-pools") == "main generation tiny weight 100 4 2 1 0 1 ready 3 (0 to 5) $0.00"
    assert row(URL, "list-workers") == f"{URL} main ready 4 of 4 never -"
    assert [worker["url"] for worker in admin("list-workers", "--pool", "main")["workers"]] == [URL]
    assert row("tiny", "list-models").startswith("tiny generation main $0.000000001")


def test_waiting_for_a_drain_allows_for_a_request_that_no_gateway_has_reported_yet(clock, monkeypatch):
    start = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: start + timedelta(seconds=clock.now))
    adding.register(URL, "main", None)
    clock.events = {2: lambda: load.report("gateway", {}, {URL: 1}, []), 9: lambda: load.report("gateway", {}, {}, [])}
    assert admin("drain-worker", f"{URL}/v1", "--wait")["status"] == "drained"
    assert 9 <= clock.now < 10
    assert not lookups.live_workers().exists()
    assert admin("resume-worker", URL)["status"] == "ready"


def test_a_wait_fails_if_time_runs_out_or_the_worker_is_resumed(clock):
    worker = adding.register(URL, "main", None)
    load.report("gateway", {}, {URL: 1}, [])
    with pytest.raises(DraftlineError, match="still draining after 5 s, with 1 running"):
        admin("drain-worker", URL, "--wait", "--timeout-seconds", 5)
    clock.events = {0: lambda: controls.resume(worker, None)}
    with pytest.raises(DraftlineError, match="put back in service"):
        admin("drain-worker", URL, "--wait")


def test_a_pool_is_removed_only_after_its_workers_and_says_whom_that_unpins(owner):
    adding.register(URL, "main", None)
    admin("pin", owner.user.email, "--pool", "main")
    with pytest.raises(DraftlineError, match="still has 1 worker"):
        admin("remove-pool", "main")
    admin("remove-worker", URL)
    assert admin("remove-pool", "main")["unpinned"] == [owner.organisation.slug]
    assert not (Pool.objects.exists() or Worker.objects.exists() or Pin.objects.exists())
    actions = list(AuditEvent.objects.order_by("pk").values_list("action", flat=True))
    assert actions[-4:] == ["worker.removed", "pin.removed", "model.changed", "pool.removed"]


def test_a_pool_is_taken_off_a_model_and_then_the_model_is_removed():
    offers.offer_model("tiny", "canary", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
    assert admin("remove-model", "TINY", "--pool", "main")["pools"] == ["canary"]
    with pytest.raises(DraftlineError, match="Its pools are: canary"):
        admin("remove-model", "tiny", "--pool", "main")
    admin("remove-model", "tiny")
    assert not Model.objects.exists()


def test_an_organisation_and_its_key_are_pinned_and_unpinned_apart(owner, stranger):
    whole = [owner.user.email, "--pool", "main"]
    assert [admin("pin", *whole)["created"] for _ in range(2)] == [True, False]
    admin("pin", *whole, "--key", owner.key.pk)
    for key in (stranger.key.pk, 10**18):
        with pytest.raises(DraftlineError, match=f"Its keys are: {owner.key.pk} "):
            admin("pin", *whole, "--key", key)
    admin("unpin", *whole)
    assert [pin["key"] for pin in admin("list-pins", "--pool", "main")["pins"]] == [owner.key.pk]
    assert "no pins" in printed("list-pins", "--org", stranger.user.email)
    with pytest.raises(DraftlineError, match="is not pinned"):
        admin("unpin", *whole)


def test_a_dedicated_pool_has_no_pins_but_its_owners(owner, stranger):
    for someone in (owner, stranger):
        admin("pin", someone.user.email, "--pool", "main", "--key", someone.key.pk)
    with pytest.raises(DraftlineError, match=f"First unpin: {stranger.organisation.slug}\\.$"):
        admin("set-pool", "main", "--dedicate-to", owner.user.email)
    admin("unpin", stranger.user.email, "--pool", "main", "--key", stranger.key.pk)
    admin("set-pool", "main", "--dedicate-to", owner.user.email)
    with pytest.raises(DraftlineError, match="is dedicated to"):
        admin("pin", stranger.user.email, "--pool", "main")


def test_a_dedicated_pool_stays_so_through_a_stale_change_and_its_owner_cannot_be_deleted(owner):
    stale = lookups.find_pool("main")
    admin("set-pool", "main", "--dedicate-to", owner.user.email)
    pools.change(stale, None, drafter="guesser")
    with pytest.raises(ProtectedError, match="dedicated_to"):
        owner.organisation.delete()
    assert Pool.objects.get().dedicated_to == owner.organisation


def test_margins_are_printed_for_each_pool_and_for_all(owner):
    owner.give("5")
    owner.spend(prompt_tokens=3_999_900, service_tier="batch", slot_ms=2000)
    had = {"gpu_seconds": 5400, "cost_nanos": 3 * 10**9, "slot_seconds": 8}
    Uptime.objects.create(day=timezone.now().date(), pool="main", url=URL, **had)
    figures = "$4.00 $0.00 1.5 $3.00 $1.00 25.0% 3,999,950 $0.750009 $4.00 0.0% 25.0% 75.0%"
    assert row("main", "margins", "--days", 2) == f"main {figures}"
    assert row("(all)", "margins") == f"(all) {figures}"
    assert admin("margins", "--start", "2020-01-01", "--end", "2020-01-31")["total"]["revenue"] == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("set-pool mian", "The pools are: main"),
        ("set-pool main --defaults temperature", "as in temperature=0.6"),
        ("set-pool main --defaults temperature=nan", "from 0 to 2"),
        ("set-pool main --defaults warmth=1", "can have no default"),
        ("set-pool main --parameters tool", "Give a list of names from"),
        ("set-pool main --reasoning-efforts hard", "minimal, low"),
        ("add-pool new --min-workers 2 --max-workers 1", "more than the maximum"),
        ("add-pool new --weight=-1", "--weight must be from 0"),
        (f"add-pool new --max-workers {10**30}", "to 2,147,483,647"),
        ("add-pool new --target-load 101", "less than or equal to 100"),
        ("add-pool new --dedicate-to nobody", "no organisation"),
        ("add-pool new --dedicate-to=", "cannot be empty"),
        ("add-pool new --dedicate-to acme --shared", "not both"),
        ("add-pool new --served-model a\udcff", "control characters"),
        ("add-pool new --token-from-env NOT_SET_ANYWHERE", "empty or not set"),
        ("add-pool new --token-from-env SHORT_TOKEN", "32 to 256"),
        ("drain-worker http://gpu-9.test", "no worker at"),
        ("remove-model huge", "The models are: tiny"),
        ("margins --days 3 --start 2020-01-01", "not both"),
        ("margins --days 0", "from 1 to"),
        ("margins --start 2020-02-01 --end 2020-01-01", "before its start"),
        ("margins --end 9999-12-31", "between the years"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(monkeypatch, line, cause):
    monkeypatch.setenv("SHORT_TOKEN", "short")
    with pytest.raises(DraftlineError, match=cause):
        admin(*line.split())
    assert Pool.objects.get().name == "main"


def test_every_editable_field_of_a_pool_is_described_once_and_shown():
    editable = {field.name for field in Pool._meta.concrete_fields if field.editable and not field.primary_key}
    assert sorted(field.name for field in pools.CHANGE_POOL.fields) == sorted(editable)
    assert admin("set-pool", "main").keys() == {"pool", *(field.key for field in pools.POOL_SETTINGS.fields)}
