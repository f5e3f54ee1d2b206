"""The control plane as its image runs it: in production mode, and with no torch to import."""

import json
import os
import re
import subprocess
from contextlib import ExitStack

import pytest
import requests
from redis import Redis

from tests.deployment.production import safe_environment
from tests.support.cluster import ROOT
from tests.support.commands import run_json, running, serving
from tests.support.waiting import wait_until

pytestmark = pytest.mark.process

METRICS_TOKEN, JOIN_TOKEN = "metrics-" * 4, "joining-" * 4


@pytest.fixture(scope="module")
def raced(postgres, redis, tmp_path_factory):
    """A new installation, migrated by three hosts at once. Gives its environment, and what each host said."""
    shadow = tmp_path_factory.mktemp("no-torch")
    (shadow / "torch.py").write_text("raise ModuleNotFoundError('The control plane has no torch.')")
    settings = {
        "DATABASE_URL": postgres.new_database(),
        "REDIS_URL": redis.url,
        "DRAFTLINE_METRICS_TOKEN": METRICS_TOKEN,
        "DRAFTLINE_JOIN_TOKEN": JOIN_TOKEN,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(shadow), os.environ.get("PYTHONPATH")])),
    }
    hosts = [safe_environment(tmp_path_factory.mktemp("host"), **settings) for _ in range(3)]
    with ExitStack() as stack:
        racers = [stack.enter_context(running(host, "migrate", "--json", stdout=subprocess.PIPE)) for host in hosts]
        return hosts[0], [(racer.communicate()[0], racer.returncode) for racer in racers]


@pytest.fixture(scope="module")
def gateway(raced):
    environment, _ = raced
    run_json(environment, "admin", "add-pool", "main", "--token-from-env=DRAFTLINE_JOIN_TOKEN", "--max-workers=2")
    with serving(environment) as process:
        yield process.url


def test_of_hosts_that_migrate_at_once_one_does_the_work_and_all_succeed(raced):
    _, results = raced
    assert [status for _, status in results] == [0, 0, 0]
    assert sorted(json.loads(output)["applied"] > 0 for output, _ in results) == [False, False, True]


def test_jobs_come_to_listen_on_their_queue(raced, redis):
    with running(raced[0], "jobs", "--no-schedule") as jobs, Redis.from_url(redis.url) as broker:
        wait_until(lambda: jobs.poll() is not None or broker.exists("_kombu.binding.draftline"), "jobs", seconds=90)
        assert jobs.poll() is None


def test_pages_are_served_only_over_https(gateway):
    plain = requests.get(f"{gateway}/accounts/login/", headers={"host": "gateway:8000"}, allow_redirects=False)
    assert (plain.status_code, plain.headers["location"]) == (301, "https://llm.example.com/accounts/login/")

    proxied = {"host": "llm.example.com", "x-forwarded-proto": "https"}
    page = requests.get(f"{gateway}/accounts/login/", headers=proxied, allow_redirects=False)
    assert page.status_code == 200
    assert page.headers["strict-transport-security"] == "max-age=31536000"
    assert "Secure" in page.headers["set-cookie"]


def test_probes_may_call_a_pod_by_its_address_but_pages_may_not(gateway):
    for path, status in (("/healthz", 200), ("/readyz", 200), ("/api/v1/keys", 400)):
        response = requests.get(gateway + path, headers={"host": "10.1.2.3:8000"}, allow_redirects=False)
        assert response.status_code == status


def test_a_worker_joins_over_plain_http_by_the_name_of_the_service(gateway):
    secret = "a-worker" * 4
    loading = {"serves": {"model": "tiny"}}
    application = {"url": "http://127.0.0.1:1", "secret": secret, "engine": "vllm", "max_concurrency": 8, **loading}
    for route, bearer, body in (
        ("join", JOIN_TOKEN, application),
        ("heartbeat", secret, {"state": "loading", **loading}),
    ):
        headers = {"host": "gateway:8000", "authorization": f"Bearer {bearer}"}
        response = requests.post(f"{gateway}/api/v1/fleet/{route}", json=body, headers=headers, allow_redirects=False)
        assert response.json()["data"]["pool"] == "main"


@pytest.mark.parametrize("path", ["monitoring/alerts.yaml", "monitoring/dashboard.json", "templates/scaling.yaml"])
def test_every_metric_that_is_named_exists(gateway, path):
    scraped = requests.get(f"{gateway}/metrics", headers={"authorization": f"Bearer {METRICS_TOKEN}"}).text
    exist = set()
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", scraped, re.MULTILINE):
        exist |= {f"{name}_{part}" for part in ("bucket", "count", "sum")} if kind == "histogram" else {name}
    named = set(re.findall(r"draftline_\w+", (ROOT / "infra/chart" / path).read_text()))
    assert named
    assert named - exist == set()
