"""Probes, the figures that they read, and what a worker's time costs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from draftline.catalogue import offers
from draftline.core.errors import DraftlineError
from draftline.fleet import load, lookups
from draftline.fleet.models import Pool, Uptime, Worker
from draftline.fleet.pools import pools
from draftline.fleet.workers import adding, figures, health_probes, uptime
from draftline_inference.hosting.metrics import MetricsReader
from tests.support.metered_worker import MeteredWorker
from tests.support.scripted_worker import ScriptedWorker


def metrics(tokens, drafts, accepted):
    """As vLLM writes them for two engines."""
    values = {
        "num_requests_running": 2.0,
        "num_requests_waiting": 1.0,
        "num_requests_waiting_by_reason": 50.0,
        "kv_cache_usage_perc": 0.25,
        "generation_tokens_total": tokens,
        "spec_decode_num_drafts_total": drafts,
        "spec_decode_num_accepted_tokens_total": accepted,
        "spec_decode_num_accepted_tokens_per_pos_total": 99.0,
    }
    return "".join(
        f'# HELP vllm:{name} Words.\nvllm:{name}{{engine="{engine}",model_name="a }} b"}} {value:e}\n'
        for name, value in values.items()
        for engine in (0, 1)
    )


def test_a_probe_and_a_supervisor_read_the_same_figures():
    load = {"running": 4, "waiting": 2, "cache_usage": 0.25}
    story = [
        (metrics(0, 0, 0), load),
        (metrics(500, 100, 400), {**load, "tokens_per_second": 100, "acceptance_length": 5}),
        (metrics(700, 200, 500), {**load, "tokens_per_second": 40, "acceptance_length": 2}),
        (metrics(700, 200, 500), {**load, "tokens_per_second": 0, "acceptance_length": 2}),
        (metrics(10, 2, 8), {**load, "acceptance_length": 2}),  # a restart
        ("vllm:num_requests_running NaN\nvllm:num_requests_waiting +Inf\nvllm:kv_cache_usage_perc x\n<html>", {}),
    ]
    meter, last = MetricsReader(), None
    for step, (text, expected) in enumerate(story):
        last = figures.read(text, 10 * step, last)
        assert last.figures == meter.read(text, 10 * step) == expected


def test_the_sweep_records_figures_and_problems_of_workers_added_by_address(db):
    with closing(MeteredWorker()) as metered, closing(ScriptedWorker()) as plain, closing(MeteredWorker()) as joined:
        first, second, _ = (adding.register(each.url, "main", None) for each in (metered, plain, joined))
        Worker.objects.filter(url=joined.url).update(secret_hash="joined")
        metered.instead["/health"] = {"status": 503}
        health_probes.probe_workers()
        first.refresh_from_db(), second.refresh_from_db()
        assert "503" in first.problem and first.last_seen_at is None
        assert second.problem == "" and second.last_seen_at
        for text in (metrics(0, 0, 0), metrics(500, 100, 300)):
            metered.instead = {"/metrics": {"text": text}}
            health_probes.probe_workers()
        first.refresh_from_db()
        assert (first.problem, first.figures["running"], first.figures["acceptance_length"]) == ("", 4, 4)
        assert first.figures["tokens_per_second"] > 0
        assert {row.url for row in Uptime.objects.all()} == {metered.url, plain.url} and not joined.paths


def test_workers_are_probed_at_once(db):
    everyone_is_asked = threading.Barrier(3, timeout=2)

    class Waiting(ScriptedWorker):
        async def _health(self, request):
            everyone_is_asked.wait()
            return await super()._health(request)

    with ExitStack() as stack:
        for _ in range(3):
            adding.register(stack.enter_context(closing(Waiting())).url, "main", None)
        health_probes.probe_workers()
    assert [worker.problem for worker in Worker.objects.all()] == [""] * 3


@pytest.fixture
def clock(transactional_db, monkeypatch):
    now = [timezone.now().replace(hour=12)]
    monkeypatch.setattr(uptime, "database_now", lambda: now[0])
    return now


@pytest.fixture
def worker(clock):
    """On two GPUs that each cost 1,000 nano-dollars a second."""
    pool = Pool.objects.create(name="main", gpus_per_worker=2, gpu_hour_cost_nanos=3_600_000)
    return Worker.objects.create(pool=pool, url="http://127.0.0.1:1", last_seen_at=clock[0])


def test_time_between_sightings_costs_the_price_in_force_unless_the_gap_is_implausible(worker, clock):
    def seen_after(seconds):
        clock[0] += timedelta(seconds=seconds)
        uptime.record(worker.pk, {})
        return Uptime.objects.values_list("gpu_seconds", "cost_nanos").get()

    assert seen_after(5) == seen_after(3600) == seen_after(-30) == (10, 10_000)
    Pool.objects.update(gpu_hour_cost_nanos=7_200_000)
    Worker.objects.update(gpus=8)
    assert seen_after(1) == (18, 26_000)
    Worker.objects.update(secret_hash="of one process")  # it joined, and ran on while the control plane was down
    assert seen_after(300) == (2418, 4_826_000)


def test_a_workers_slots_are_counted_once_it_has_loaded(worker, clock):
    def seen_a_second_later(**facts):
        Worker.objects.update(**facts)
        clock[0] += timedelta(seconds=1)
        uptime.record(worker.pk, {})
        return Uptime.objects.get().slot_seconds

    assert seen_a_second_later(state="loading") == 0
    assert seen_a_second_later(state="ready") == worker.pool.worker_concurrency == 8  # it has no limit
    assert seen_a_second_later(max_concurrency=32, cache_limit=20) == 8 + 20


@pytest.mark.parametrize(
    ("demand", "backlog", "least", "nanos"),
    [(1, 0, 0, 0), (1, 7, 0, 0), (1, 50, 0, 1000), (0, 50, 0, 2000), (1, 50, 2, 0)],
)
def test_batches_bear_the_cost_of_the_workers_that_only_they_need(worker, clock, demand, backlog, least, nanos):
    Pool.objects.update(min_workers=least, max_workers=4)
    Worker.objects.create(pool=worker.pool, url="http://127.0.0.1:2")
    load.report("a gateway", {"main": {"backlog": backlog} | ({"demand": demand} if demand else {})}, {}, [])
    clock[0] += timedelta(seconds=1)
    uptime.record(worker.pk, {})
    assert Uptime.objects.values_list("cost_nanos", "backlog_cost_nanos").get() == (2000, nanos)


def test_sightings_at_once_count_each_second_once(worker, clock):
    def see(_):
        with closing(connection):
            uptime.record(worker.pk, {})

    clock[0] += timedelta(seconds=5)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(see, range(6)))
    assert Uptime.objects.get().gpu_seconds == 10


@pytest.fixture
def engine(db):
    offers.offer_model("big", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=8192)
    with closing(MeteredWorker()) as engine:
        yield engine


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"text": '{"data": [{"id": "other"}]}'}, "this worker serves other"),
        ({"text": '{"data": [{"id": "scripted", "max_model_len": 4096}]}'}, "takes 4,096 tokens"),
        ({"status": 401}, "DRAFTLINE_WORKER_API_KEY"),
    ],
)
def test_a_worker_that_was_added_while_down_gets_no_traffic_while_it_is_unfit(engine, answer, cause):
    Pool.objects.update(served_model="scripted")
    adding.register(engine.url, "main", None)
    engine.instead["/v1/models"] = answer
    for _ in range(2):
        health_probes.probe_workers()
        assert cause in Worker.objects.get().problem and not lookups.live_workers()
    engine.instead["/v1/models"] = {"text": '{"data": [{"id": "scripted", "drafter": "small"}]}'}
    health_probes.probe_workers()
    assert (lookups.live_workers().get().problem, Pool.objects.get().drafter) == ("", "small")


def test_a_doubt_is_shown_but_takes_no_worker_out(engine):
    adding.register(engine.url, "main", None)
    health_probes.probe_workers()
    assert "set-pool main --served-model scripted" in lookups.live_workers().get().problem
    engine.instead["/v1/models"] = {"status": 503}
    health_probes.probe_workers()
    assert "503" in lookups.live_workers().get().problem


@pytest.mark.parametrize("answer", [{"status": 404}, {"text": "<html>Parked</html>"}, {"status": 302}])
def test_a_worker_that_no_longer_lists_its_model_is_not_ready(engine, answer):
    adding.add_worker(engine.url, "main", None)
    for instead, status in (({"/health": answer, "/v1/models": answer}, "ejected"), ({}, "ready")):
        engine.instead = instead
        for _ in range(2):
            health_probes.probe_workers()
            assert load.read().status(Worker.objects.get()) == status


def test_a_server_that_never_had_a_list_of_models_is_ready(engine):
    Pool.objects.update(served_model="scripted")
    engine.instead["/v1/models"] = {"status": 404}
    adding.add_worker(engine.url, "main", None)
    health_probes.probe_workers()
    assert load.read().status(Worker.objects.get()) == "ready"


def test_adding_a_worker_refuses_a_short_context_and_records_a_wrong_key(engine):
    engine.script.context = 4096
    with pytest.raises(DraftlineError, match="published with 8,192"):
        adding.add_worker(engine.url, "main", None)
    engine.instead["/v1/models"] = {"status": 401}
    adding.add_worker(engine.url, "main", None)
    assert "DRAFTLINE_WORKER_API_KEY" in Worker.objects.get().problem


@pytest.mark.parametrize(
    ("says", "cause"),
    [('"quantization": "int8"', "weights are int8"), ('"supported_parameters": ["seed"]', "promises reproducible")],
)
def test_a_worker_that_cannot_keep_its_pools_promise_gets_no_traffic(engine, says, cause):
    promises = {"quantization": "bfloat16", "supported_parameters": ["seed", "reproducible"]}
    pools.change(Pool.objects.get(), None, served_model="scripted", **promises)
    worker, _ = adding.add_worker(engine.url, "main", None)
    engine.instead["/v1/models"] = {"text": f'{{"data": [{{"id": "scripted", {says}}}]}}'}  # as after a restart
    health_probes.probe_workers()
    assert not lookups.live_workers() and cause in Worker.objects.get().problem
    worker.delete()
    with pytest.raises(DraftlineError, match=cause):
        adding.add_worker(engine.url, "main", None)
