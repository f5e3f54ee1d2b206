"""Export to a collector that has its own authority, and asks for a client's certificate."""

import re
import ssl
from contextlib import closing

import pytest
import trustme

from tests.support.collector import Collector
from tests.support.waiting import wait_until


@pytest.fixture
def collector(collector, monkeypatch, tmp_path, name, settings_given):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode, client = ssl.CERT_REQUIRED, authority.issue_cert("gateway")
    files = {"CERTIFICATE": authority.cert_pem, "CLIENT_CERTIFICATE": client.cert_chain_pems[0]}
    for setting, pem in list((files | {"CLIENT_KEY": client.private_key_pem}).items())[settings_given]:
        pem.write_to_path(tmp_path / setting)
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{setting}", str(tmp_path / setting))
    with closing(Collector(tls=tls)) as secured:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", secured.url)
        yield secured


@pytest.mark.parametrize(("name", "settings_given"), [("127.0.0.1", slice(3))])
def test_spans_arrive_over_tls(api, collector):
    assert collector.trace_of(api.chat())[0].name == "chat tiny"


@pytest.mark.parametrize(
    ("name", "settings_given", "cause"),
    [("127.0.0.1", slice(1, 3), "self.signed|local issuer"), ("other.example", slice(3), "mismatch")],
    ids=["an unknown authority", "another name"],
)
def test_a_certificate_that_is_not_trusted_gets_no_span_and_is_named(api, collector, caplog, cause):
    assert api.chat().ok
    [warning] = wait_until(lambda: [each.message for each in caplog.records if "tracing" in each.name], "a warning")
    assert (collector.asked, bool(re.search(cause, warning))) == (0, True), warning
