"""Celery's connection to Redis, against a TLS listener that never answers."""

import socket
import ssl
import threading
from contextlib import suppress

import pytest
import redis
import trustme

from draftline.server import jobs


@pytest.mark.parametrize(
    ("trusted_by", "name", "failure"),
    [
        ("nobody", "127.0.0.1", "CERTIFICATE_VERIFY_FAILED"),
        ("the system", "another.example", "mismatch"),
        ("the URL", "another.example", "mismatch"),
        ("the URL", "127.0.0.1", "Timeout reading"),
    ],
)
def test_it_checks_the_certificate_and_does_not_wait_for_ever(
    settings, monkeypatch, tmp_path, trusted_by, name, failure
):
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(serving)
    authority.cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    monkeypatch.setattr(jobs, "REDIS_TIMEOUT_SECONDS", 0.5)
    if trusted_by == "the system":
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))

    def listen():
        with suppress(OSError), serving.wrap_socket(server.accept()[0], server_side=True) as client:
            while client.recv(1024):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=listen, daemon=True).start()
        query = f"?ssl_ca_certs={trusted}" if trusted_by == "the URL" else ""
        settings.REDIS_URL = f"rediss://127.0.0.1:{server.getsockname()[1]}/0{query}"
        with jobs.build().connection() as connection, pytest.raises(redis.RedisError, match=failure):
            connection.transport.establish_connection()
