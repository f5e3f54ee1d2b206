import json
from contextlib import closing
from decimal import Decimal

import pytest
import requests
from typer.testing import CliRunner

from draftline.cli.main import app
from draftline.core.errors import DraftlineError
from draftline.fleet.probe import ModelListing
from draftline.fleet.workers import adding
from draftline.fleet.workers.inspection import Inspection
from draftline.promos import redeeming
from draftline_billing.errors import BillingError
from tests.support.calls import Api, answer
from tests.support.commands import run_json, serving
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import free_port, wait_until

TERMS = ["--input-price", "1", "--output-price", "$2.00", "--context-length", "8192"]


def test_each_command_reaches_a_running_gateway(environment):
    def admin(*arguments):
        return run_json(environment, "admin", *arguments)

    run_json(environment, "migrate")
    with serving(environment) as gateway, closing(ScriptedWorker()) as worker:
        created = admin("create-org", "Acme Inc", "--credit", "1")
        assert created["org"] == "acme-inc"
        api = Api(gateway.url, created["api_key"])
        assert api.chat().status_code == 404

        admin("add-model", "tiny", "--pool", "main", *TERMS)
        assert admin("add-worker", f"{worker.url}/v1/", "--pool", "main", "--max-concurrency", 4)["url"] == worker.url
        assert wait_until(lambda: answer(api.chat()).usage, "the worker")["cost"] == Decimal("0.000034")
        assert worker.requests[0][1]["model"] == "scripted"

        assert admin("grant", "Acme Inc", "--credit", "2")["balance"] == Decimal("2.999966")
        admin("create-promo", "launch", "--credit", "5", "--max-redemptions", 1)
        assert api.post('{"code": "LAUNCH"}', "/v1/credits/redeem/").ok
        assert api.balance() == Decimal("7.999966")

        admin("set-limits", "acme-inc", "--rpm", 1, "--tpm", 9999)
        wait_until(lambda: api.chat().status_code == 429, "the limit")
        assert admin("set-limits", "acme-inc", "--rpm", 0) == {
            "org": "acme-inc",
            "rpm": 0,
            "tpm": 9999,
            "concurrency": 64,
            "tier": "Starter",
            "pinned": False,
            "overridden": ["rpm", "tpm"],
            "never_queues": False,
        }
        wait_until(lambda: api.chat().ok, "the limit to lift")

        link = admin("create-admin", "Boss@example.com")["link"]
        assert 'name="password1"' in requests.get(link).text
        assert run_json(environment, "audit") == {"ok": True, "wallets": 1, "faults": []}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["create-org", "ACME"], "already exists"),
        (["create-org", " "], "cannot be empty"),
        (["create-org", "other", "--credit", "1,5"], "comma"),
        (["grant", "nobody", "--credit", "5"], "no organisation"),
        (["grant", "acme", "--credit", "-5"], "negative"),
        (["create-promo", "a b/c", "--credit", "5"], "letters"),
        (["create-promo", "a", "--credit", "5", "--batch", "10001"], "from 1 to 10,000"),
        (["create-promo", "a", "--credit", "5", "--ends-at", "2001-01-01"], "already passed"),
        (["revoke-grant", "9" * 30, "--reason", "Abuse"], "no grant"),
        (["add-model", "two words", "--pool", "main", *TERMS], "model's name"),
        (["add-model", "tiny", "--pool", "", *TERMS], "pool's name"),
        *((["add-worker", url, "--pool", "main"], "looks like") for url in ["localhost:1", "http://", "http://a:b"]),
        (["create-admin", "nobody"], "not a mail address"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(db, monkeypatch, arguments, cause):
    monkeypatch.setattr("draftline.core.startup.open_database", lambda: None)  # the test's database is open already
    assert CliRunner().invoke(app, ["admin", "create-org", "acme"]).exit_code == 0
    with pytest.raises((DraftlineError, BillingError), match=cause):
        CliRunner().invoke(app, ["admin", *arguments], catch_exceptions=False)


def test_a_worker_joins_once_and_only_a_pool_of_its_own_model(db):
    url = f"http://127.0.0.1:{free_port()}"
    adding.register(url, "main", None, inspected=Inspection(ModelListing(one={})))
    with pytest.raises(DraftlineError, match="already in the pool main"):
        adding.register(f" {url.upper()}/ ", "other", None)
    with pytest.raises(DraftlineError, match="pool main serves one"):
        adding.register(f"{url}/second", "main", None, inspected=Inspection(ModelListing(two={})))


def test_campaigns_and_adjustments_from_the_command_line(owner, monkeypatch):
    def admin(*arguments):
        result = CliRunner().invoke(app, ["admin", *map(str, arguments), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    monkeypatch.setattr("draftline.core.startup.open_database", lambda: None)
    window = ["--starts-at", "2001-01-01", "--ends-at", "2999-01-01"]
    code, other = admin("create-promo", "conf", "--credit", 5, "--batch", 2, "--credit-days", 30, *window)["codes"]
    assert admin("switch-promo", other, "--off") == {"code": other, "enabled": False, "campaign_enabled": True}
    grant = redeeming.redeem(owner.organisation, code, owner.user)
    receipt = owner.spend()
    assert admin("list-campaigns")["campaigns"][0]["spent"] == 0.0002
    assert admin("refund", owner.user.email, receipt.request_id, "--reason", "Garbled")["refunded"] == 0.0002
    assert admin("revoke-grant", grant.pk, "--reason", "Abuse")["balance"] == 0.0002
