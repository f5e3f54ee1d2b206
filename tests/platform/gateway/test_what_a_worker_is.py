"""A worker reads as ready only while it would serve, and is asked for the model that the caller named."""

import json
from contextlib import closing

import pytest

from draftline.catalogue import embedded, offers
from draftline.catalogue.models import Model
from draftline.core.errors import DraftlineError
from draftline.fleet import load
from draftline.fleet.models import Worker
from draftline.fleet.pools import pools
from draftline.fleet.workers import adding, health_probes
from tests.support.guarded_worker import GuardedWorker
from tests.support.waiting import wait_until


@pytest.fixture
def server(worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0)
    worker.row.delete()
    with closing(GuardedWorker()) as server:
        yield server


def status_after_a_probe():
    health_probes.probe_workers()
    return load.read().status(Worker.objects.get())


def test_an_idle_worker_that_dies_or_refuses_its_key_is_not_ready(server):
    adding.add_worker(server.url, "main", None)
    assert status_after_a_probe() == "ready"
    for path, status, expected in [
        ("/health", 503, "ejected"),
        ("/v1/models", 500, "ejected"),
        ("/v1/models", 401, "loading"),
    ]:
        server.instead = {path: {"status": status}}
        assert status_after_a_probe() == expected
        server.instead = {}
        assert status_after_a_probe() == "ready"
    server.close()
    assert status_after_a_probe() == "ejected"


def test_one_that_fails_only_its_answers_stays_ejected_while_the_gateway_is_idle(api, server, monkeypatch):
    monkeypatch.setattr("draftline.gateway.routing.router.IDLE_SECONDS", 0)
    adding.add_worker(server.url, "main", None)
    server.script.refusal = 401, {"message": "Who are you?"}
    assert [api.chat().status_code for _ in range(3)] == [502] * 3
    wait_until(lambda: status_after_a_probe() == "ejected", "the ejection")
    server.script.refusal = None
    wait_until(lambda: load.read().status(Worker.objects.get()) == "ready", "its return")


def test_a_model_that_is_named_as_an_adapter_is_answered_by_that_adapter(api, server):
    listed = [{"id": "base", "max_model_len": 8192, "parent": None}, {"id": "Legal", "root": "/lora", "parent": "base"}]
    server.instead["/v1/models"] = {"text": json.dumps({"data": listed})}
    pools.change(pools.named("main"), None, served_model="base")
    offers.offer_model("legal", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=8192)
    adding.add_worker(server.url, "main", None)
    for model, served in (("legal", "Legal"), ("tiny", "base")):
        assert api.chat(model=model).ok
        assert server.requests[-1][1]["model"] == served
    with pytest.raises(DraftlineError, match="adapter"):
        offers.save_model(offers.find_model("legal"), None, name="legal-v1")


def test_up_finds_its_model_after_staff_have_renamed_it_and_made_it_private(server):
    described = {"id": "scripted", "max_model_len": 8192}
    model = embedded.register(server.url, "first", described, 0)
    offers.save_model(model, None, name="ours", is_private=True)
    assert embedded.register(server.url, "first", described, 0) == model
    assert not Model.objects.filter(name="first").exists()
