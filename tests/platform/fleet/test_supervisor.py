"""The supervisor as a real process, with a scripted engine, against a real `draftline serve`."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import psycopg
import pytest
import requests

from tests.support.calls import HELLO, Api, answer, events
from tests.support.cluster import ROOT, Process
from tests.support.commands import DRAFTLINE, embedded_environment, run_json
from tests.support.metered_worker import MeteredWorker
from tests.support.migrated import migrated_database, put_migrated_sqlite
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import free_port, wait_until

pytestmark = pytest.mark.process

TOKEN = "a-join-token-of-at-least-32-characters"
PAUSING = {"pause_after": 3}  # the test completion has fewer chunks than this, and a chat has more
SET_UP = f"""
from draftline.core import startup
startup.set_up_django()
startup.migrate()
from draftline.catalogue import offers
from draftline.fleet.pools import join_tokens, pools
offers.offer_model("tiny", "main", None, input_price_nanos=10**9, output_price_nanos=10**9, context_length=8192)
pools.change(pools.named("main"), None, served_model="scripted")
join_tokens.rotate(pools.named("main"), None, {TOKEN!r})
"""


class Site:
    def __init__(self, environment, folder):
        self.environment, port = environment, free_port()
        subprocess.run([sys.executable, "-P", "-c", SET_UP], env=environment, check=True)
        health = f"http://127.0.0.1:{port}/readyz"
        self.gateway = Process([*DRAFTLINE, "serve", "--port", port], environment, folder / "log", health)
        key = run_json(environment, "admin", "create-org", "Acme", "--credit", "5")["api_key"]
        self.api = Api(self.gateway.url, key)

    def sql(self, statement):
        if url := self.environment.get("DATABASE_URL"):
            connection = psycopg.connect(url, autocommit=True)
        else:
            [file] = Path(self.environment["DRAFTLINE_DATA_DIR"]).glob("*.sqlite3")
            connection = sqlite3.connect(file, isolation_level=None)
        with closing(connection):
            cursor = connection.execute(statement)
            return [value for (value,) in cursor.fetchall()] if cursor.description else None

    def states(self):
        return self.sql("SELECT state FROM fleet_worker")

    def stream(self):
        """A chat that has begun, as soon as the gateway has a worker for it."""
        response = wait_until(lambda: self.api.chat(stream=True), "traffic")
        rest = events(response)
        first = next(rest)["choices"][0]["delta"].get("content", "")
        return lambda: (first + (whole := answer(response, rest)).text, whole.error)


class Supervised:
    def __init__(self, log, port=None, token=TOKEN, **options):
        self.log, self.port = log, port or free_port()
        command = [sys.executable, "-m", "tests.support.supervised", str(self.port), json.dumps(options)]
        with log.open("w") as file:
            self.process = psutil.Popen(
                command, env={**os.environ, "DRAFTLINE_JOIN_TOKEN": token}, cwd=ROOT, stderr=file
            )
        self.family = []

    def says(self, words, times=1):
        with suppress(AssertionError):
            wait_until(lambda: self.log.read_text().count(words) >= times or self.process.poll() is not None)
        assert self.log.read_text().count(words) >= times, self.log.read_text()

    def engine(self):
        wait_until(self._is_healthy, "the engine")
        self.family = self.process.children(recursive=True)
        return next(each for each in self.family if "tests.support.metered_worker" in each.cmdline())

    def requests_seen(self):
        return int(requests.get(f"http://127.0.0.1:{self.port}/metrics").text.split()[-1])

    def ends(self):
        """Its exit status, once nothing that it started is left."""
        status = self.process.wait(30)
        wait_until(lambda: not any(map(_is_alive, self.family)), "the engine's processes to end")
        assert "Traceback" not in self.log.read_text()
        return status

    def _is_healthy(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{self.port}/health").ok


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture(scope="module")
def installation(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("joining")
    environment = embedded_environment(folder / "data")
    if request.config.getoption("--stores") == "production":
        environment |= {
            "DATABASE_URL": migrated_database(request.config.postgres),
            "REDIS_URL": request.config.redis.url,
        }
    else:
        put_migrated_sqlite(folder / "data")
    site = Site(environment, folder)
    yield site
    site.gateway.kill()


@pytest.fixture
def site(installation):
    installation.gateway.wait()
    installation.sql("DELETE FROM fleet_worker")
    return installation


@pytest.fixture
def start(tmp_path):
    started = []

    def start(**options):
        started.append(Supervised(tmp_path / f"{len(started)}.log", **options))
        return started[-1]

    yield start
    for each in started:
        if each.process.poll() is None:
            each.process.kill()
            each.process.wait()


def test_traffic_comes_only_after_the_test_completion(site, start):
    worker = start(join_url=site.api.url, script={"pause_after": -1})
    engine = worker.engine()
    wait_until(worker.requests_seen, "the test completion")
    assert site.states() == ["loading"]
    with suppress(requests.Timeout):  # it is refused, or queued
        body = {"model": "tiny", "messages": HELLO}
        requests.post(f"{site.api.url}/v1/chat/completions", json=body, headers=site.api.headers, timeout=1.5)
    assert worker.requests_seen() == 1
    assert "DRAFTLINE_JOIN_TOKEN" not in engine.environ()
    engine.send_signal(signal.SIGUSR1)
    worker.says("Serving in the pool main")
    assert site.stream()() == ("word " * 12, None)


def test_sigterm_in_mid_stream_loses_nothing(site, start):
    worker = start(join_url=site.api.url, script=PAUSING)
    worker.says("Serving")
    engine, finish = worker.engine(), site.stream()
    worker.process.terminate()
    wait_until(lambda: site.states() == ["leaving"], "it to leave")
    # It goes on reporting, well past the time that it gives the gateways, for as long as the stream runs.
    reports = set()
    wait_until(lambda: reports.update(site.sql("SELECT last_seen_at FROM fleet_worker")) or len(reports) > 7)
    engine.send_signal(signal.SIGUSR1)
    assert finish() == ("word " * 12, None)
    assert (worker.ends(), site.states()) == (0, [])


def test_an_engine_that_dies_is_restarted_until_it_has_done_so_too_often(site, start):
    worker = start(join_url=site.api.url, most_restarts=1)
    worker.says("Serving")
    worker.engine().send_signal(signal.SIGHUP)
    worker.says("The vllm engine crashed. Its own messages above say why. Starting it again.")
    worker.says("Serving", times=2)
    assert site.stream()() == ("word " * 12, None)
    worker.engine().kill()
    assert (worker.ends(), site.states()) == (1, [])
    worker.says("The vllm engine was killed by signal 9")


def test_after_kill_9_no_engine_is_left_and_a_restart_gets_back_in(site, start):
    worker = start(join_url=site.api.url)
    worker.says("Serving")
    worker.engine()
    worker.process.kill()
    worker.ends()
    lately = (datetime.now(UTC) - timedelta(seconds=12)).strftime("%F %T")  # to shorten the wait
    site.sql(f"UPDATE fleet_worker SET last_seen_at = '{lately}{'+00' * ('DATABASE_URL' in site.environment)}'")
    start(join_url=site.api.url, port=worker.port).says("Serving")
    assert site.states() == ["ready"]


def test_it_waits_for_the_control_plane_serves_through_its_absence_and_joins_again(site, start):
    site.gateway.kill()
    worker = start(join_url=site.api.url)
    worker.says("Waiting for the control plane")
    assert not worker.process.children()
    site.gateway.wait()
    worker.says("Serving")
    engine = worker.engine()
    site.gateway.kill()
    worker.says("Carrying on")
    site.sql("DELETE FROM fleet_worker")
    site.gateway.wait()
    worker.says("Serving", times=2)
    assert (worker.engine(), site.states()) == (engine, ["ready"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"token": "wrong"}, "No pool has this join token"),
        ({"token": ""}, "Set DRAFTLINE_JOIN_TOKEN"),
        ({"model": "other"}, "serves scripted, but this worker serves other"),
        ({"join_url": "127.0.0.1:8000"}, "--join takes"),
    ],
)
def test_a_mistake_is_one_line_before_the_engine_starts(site, start, tmp_path, options, cause):
    worker = start(**{"join_url": site.api.url, "command": ["touch", str(tmp_path / "started")], **options})
    assert worker.ends() == 1
    [line] = worker.log.read_text().splitlines()
    assert cause in line and not (tmp_path / "started").exists()


def test_a_taken_port_a_missing_engine_and_another_kind_of_server_are_named(start, tmp_path):
    with closing(ScriptedWorker()) as other:
        for options, cause in (
            ({"port": int(other.url.rpartition(":")[2])}, "already in use"),
            ({"command": [str(tmp_path / "vllm")]}, "Is it installed?"),
            ({"join_url": other.url}, "not as Draftline does"),
        ):
            worker = start(**options)
            assert worker.ends() == 1
            worker.says(cause)


def test_an_engine_that_hangs_behind_a_passing_health_route_loses_its_traffic_and_is_restarted(site, start):
    worker = start(join_url=site.api.url, suspect_seconds=1.5, unhealthy_seconds=3)
    worker.says("Serving")
    (hung := worker.engine()).send_signal(signal.SIGUSR2)
    wait_until(lambda: site.states() == ["loading"], "it to be withdrawn")
    assert _is_alive(hung)
    worker.says("failed its health check for 3 s. Starting it again.")
    worker.says("Serving", times=2)
    assert not _is_alive(hung)


def test_a_restart_that_never_comes_up_ends_the_worker(start, tmp_path):
    port, only_once = free_port(), 'mkdir "$0" && exec "$@"; exec sleep 600'
    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", str(tmp_path), str(port)]
    (tmp_path / "health").touch()
    worker = start(port=port, start_seconds=1, command=["sh", "-c", only_once, str(tmp_path / "once"), *server])
    worker.says("is up")
    next(each for each in worker.process.children() if "http.server" in each.cmdline()).kill()
    assert worker.ends() == 1
    worker.says("engine was not up after")


@pytest.mark.parametrize(
    ("printed", "told"),
    [
        ("vllm serve: error: unrecognized arguments: --x", "unrecognized arguments: --x. Check the preset"),
        ("RuntimeError: Failed to infer device type", "device type. vLLM needs an NVIDIA GPU"),
        (
            "(APIServer pid=1) RuntimeError: Failed to load 0th LogitsProcessor plugin",
            "cannot take Draftline's plug-in",
        ),
        ("RuntimeError: CUDA error: an illegal memory access", "memory access. Check the preset"),
        ("OSError: Could not find nvcc\nRuntimeError: See root cause above.", "nvcc. Run `vllm download-kernels`"),
    ],
)
def test_an_engine_that_cannot_start_is_one_line_with_the_cause_and_the_remedy(start, printed, told):
    worker = start(command=["sh", "-c", 'echo "$0" >&2; exit 1', printed])
    assert worker.ends() == 1
    [line] = [line for line in worker.log.read_text().splitlines() if line.startswith("draftline: ")]
    assert told in line


def test_the_keys_on_disk_are_private_are_put_back_and_go_with_the_worker(start, monkeypatch):
    monkeypatch.setenv("DRAFTLINE_WORKER_API_KEY", "hush")
    worker = start()
    keys = Path(worker.engine().environ()["DRAFTLINE_WORKER_KEYS_FILE"])
    assert keys.parent.stat().st_mode & 0o777 == 0o700
    keys.unlink()
    wait_until(keys.exists, "the keys")
    assert json.loads(keys.read_text()) == ["hush"]
    worker.process.kill()
    worker.ends()
    assert not keys.parent.exists()


def test_a_worker_that_needs_a_key_and_is_given_none_by_its_pool_does_not_start(site, start, tmp_path):
    worker = start(join_url=site.api.url, needs_key=True, command=["touch", str(tmp_path / "started")])
    assert (worker.ends(), site.states(), (tmp_path / "started").exists()) == (1, [], False)
    worker.says("would serve anyone, unmetered. Set DRAFTLINE_WORKER_API_KEY")


@pytest.mark.parametrize("how", ["a second signal", "the limit"])
def test_a_drain_is_cut_short_by(start, how):
    worker = start(script=PAUSING, drain_seconds=1 if how == "the limit" else 600)
    worker.says("is up")
    worker.engine()
    url = f"http://127.0.0.1:{worker.port}/v1/chat/completions"
    with requests.post(url, json={"messages": HELLO, "stream": True}, stream=True):
        worker.process.terminate()
        worker.says("Finishing the running requests")
        if how == "a second signal":
            worker.process.send_signal(signal.SIGINT)
        assert worker.ends() == 0
    assert ("Stopping after 1 s" in worker.log.read_text()) == (how == "the limit")


def test_the_ready_file_follows_admission_and_not_only_the_engines_health(site, start, tmp_path):
    (ready := tmp_path / "ready").touch()  # as a killed worker leaves it
    worker = start(join_url=site.api.url, script={"pause_after": -1}, ready_file=str(ready))
    engine = worker.engine()
    wait_until(worker.requests_seen, "the test completion")
    assert not ready.exists()
    engine.send_signal(signal.SIGUSR1)
    wait_until(ready.exists, "it to be ready")
    engine.send_signal(signal.SIGUSR2)
    wait_until(lambda: not ready.exists(), "it to be unready")


@pytest.mark.parametrize(("status", "remedy"), [(404, "private address"), (400, "DRAFTLINE_ALLOWED_HOSTS")])
def test_an_answer_that_is_not_the_control_planes_gets_its_own_remedy(start, status, remedy):
    with closing(MeteredWorker()) as proxy:
        proxy.instead["/api/v1/fleet/join"] = {"status": status}
        worker = start(join_url=proxy.url)
        assert worker.ends() == 1
    worker.says(remedy)
