"""The real Caddy, with our Caddyfile, before a stand-in for the gateway. On loopback, and so without TLS."""

import json
import socket
import subprocess
from contextlib import suppress
from http.client import HTTPConnection

import pytest
import requests

from tests.infra.tools import BIN, ROOT, run
from tests.support.waiting import free_port, wait_until

pytestmark = pytest.mark.process


@pytest.fixture
def gateway():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


@pytest.fixture
def caddy(gateway, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    adapted = run("caddy", "adapt", "--config", ROOT / "infra/compose/Caddyfile", env={"DOMAIN": f"http://{address}"})
    config = json.loads(adapted.replace("gateway:8000", f"127.0.0.1:{gateway.getsockname()[1]}"))
    config["admin"] = {"disabled": True}
    config["apps"]["http"]["servers"]["srv0"]["listen"] = [address]
    (tmp_path / "caddy.json").write_text(json.dumps(config))

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/metrics", timeout=5).status_code

    command = [BIN / "caddy", "run", "--config", "caddy.json"]
    with (
        (tmp_path / "caddy.log").open("w") as log,
        subprocess.Popen(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, stderr=log) as process,
    ):
        try:
            wait_until(is_up, "Caddy")
            yield address
        finally:
            process.kill()


def test_the_private_routes_are_not_passed_on(caddy):
    for path in ("/metrics", "/api/v1/fleet/join", "/api/v1/fleet/heartbeat/"):
        assert requests.post(f"http://{caddy}{path}", timeout=5).status_code == 404


def test_an_event_is_passed_on_at_once_and_so_is_a_hang_up(caddy, gateway):
    client = HTTPConnection(caddy, timeout=10)
    client.request("POST", "/v1/chat/completions", headers={"x-forwarded-for": "203.0.113.9"})
    with gateway.accept()[0] as upstream:
        upstream.settimeout(10)
        assert b"X-Forwarded-For: 127.0.0.1\r\n" in upstream.recv(65536)
        upstream.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: 1\n\n")
        with client.getresponse() as response:
            assert response.readline() == b"data: 1\n"
        client.close()
        assert upstream.recv(1) == b""


def test_the_log_of_a_failure_has_no_path_and_no_key(caddy, gateway, tmp_path):
    client, log = HTTPConnection(caddy, timeout=10), tmp_path / "caddy.log"
    client.request("DELETE", "/v1/responses/resp_secret", headers={"x-api-key": "dl-secret"})
    with gateway.accept()[0] as upstream:
        upstream.recv(65536)
    assert client.getresponse().status == 502
    wait_until(lambda: "502" in log.read_text() and "http.log.error" in log.read_text(), "the line")
    assert "secret" not in log.read_text()
