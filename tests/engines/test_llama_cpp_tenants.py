"""llama.cpp ignores `cache_salt`, and still no organisation can detect another's prompt."""

from dataclasses import replace

import pytest

from tests.engines.servers import LLAMA_CPP, started
from tests.engines.shop import ask, ask_warm, opened, post
from tests.support.calls import Api
from tests.support.commands import embedded_environment, run, run_json
from tests.support.waiting import wait_until

pytestmark = pytest.mark.process

SECRET = "A secret that is asked about twice, and is long enough to be worth a place in a cache"


def test_a_shared_pool_reuses_no_prompt_and_a_dedicated_one_does(tmp_path):
    with started(LLAMA_CPP, tmp_path / "log", "--cache-ram", "0") as server, opened(server, tmp_path / "data") as shop:
        assert ask_warm(shop.customer(), prompt=SECRET, max_tokens=1).counts.cached == 0
        assert ask(shop.customer(), prompt=SECRET, max_tokens=1).counts.cached == 0
        assert ask(shop.customer(), prompt=SECRET, max_tokens=1, speculation={"mode": "off"}).text
        owner = Api(shop.url, run_json(shop.environment, "admin", "create-org", "owner", "--credit", 1)["api_key"])
        run_json(shop.environment, "admin", "set-pool", "main", "--dedicate-to", "owner")
        # No jobs run here, so adding it again stands for the probe that overwrites its slots.
        run_json(shop.environment, "admin", "remove-worker", server.url)
        run_json(shop.environment, "admin", "add-worker", server.url, "--pool", "main")
        wait_until(lambda: post(owner, prompt="One", max_tokens=1).ok, "the gateway to have learnt of the worker")
        wait_until(lambda: ask(owner, prompt=SECRET, max_tokens=1).counts.cached > 10, "a cached prompt")


@pytest.mark.parametrize(("cache_ram", "drafter"), [("512", "ngram-simple"), ("0", "ngram-mod")])
def test_what_it_keeps_between_requests_its_drafter_and_a_wrong_key_are_all_found(tmp_path, cache_ram, drafter):
    environment = embedded_environment(tmp_path / "data")
    environment.pop("DJANGO_SETTINGS_MODULE", None)
    run_json(environment, "migrate")
    engine = replace(LLAMA_CPP, variables={**LLAMA_CPP.variables, "LLAMA_API_KEY": "its-own-long-key"})
    with started(engine, tmp_path / "log", "--cache-ram", cache_ram, "--spec-type", drafter) as server:
        add = ("admin", "add-worker", server.url, "--pool", "main")
        assert "answered 401" in run_json(environment, *add)["problem"]
        assert run_json(environment, "admin", "list-workers")["workers"][0]["status"] == "loading"
        run_json(environment, "admin", "remove-worker", server.url)
        run_json({**environment, "KEY": "its-own-long-key"}, "admin", "set-worker-key", "main", "--from-env", "KEY")
        assert "--cache-ram 0" in run(environment, *add).stderr
        run_json(environment, "admin", "set-pool", "main", "--share-cache")
        assert run_json(environment, *add)["problem"] == ""
        assert run_json(environment, "admin", "list-workers")["workers"][0]["drafts"] is True
