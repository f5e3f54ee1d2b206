"""Each check passes on a sound part, and names one that is really broken."""

import ssl
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import redis
import requests
import trustme
import typst
from django.utils import timezone

from draftline.fleet.models import Worker
from draftline.fleet.pools import pools as pools_settings
from draftline.fleet.workers import controls
from draftline.gateway import doctor_stream
from draftline.ops.doctor import checklist, pools, services
from draftline.ops.doctor.findings import CheckNote
from draftline.site import profile
from draftline.statements import typesetting
from draftline_billing.payments import webhooks
from tests.platform.gateway.conftest import gateway, worker  # noqa: F401
from tests.platform.payments.conftest import shop, stand_in  # noqa: F401
from tests.platform.payments.shopping import post_event
from tests.support.guarded_worker import GuardedWorker
from tests.support.waiting import free_port
from tests.web.reading import text
from tests.web.test_own_site import NEWCOMER, smtp  # noqa: F401


@pytest.fixture(autouse=True)
def _quick(monkeypatch, transactional_db):
    monkeypatch.setattr(typesetting, "without_a_font", lambda _: [])  # one test has the real one
    services.note_jobs_alive()


def failures():
    return {each.name: f"{each.found} {each.remedy}" for each in checklist.run() if each.state == "failed"}


def only_failure(name):
    [(failed, words)] = failures().items()
    assert failed == name
    return words


@contextmanager
def proxy(upstream, *, change=dict, tls=None):
    """It holds each answer until it has all of it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answer = requests.post(upstream + self.path, headers=change(self.headers))
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_what_is_switched_off_is_only_noted_and_the_console_and_the_api_say_the_same(staff, settings):
    settings.REDIS_URL = ""
    states = {each["name"]: each["state"] for each in staff.browser.post("/api/v1/doctor").json()["data"]}
    assert [name for name, state in states.items() if state != "noted"] == ["database", "migrations", "jobs", "files"]
    page = text(staff.browser.post("/console/health/"), "findings")
    assert "No check failed" in page and all(name.capitalize() in page for name in states)


def test_jobs_that_have_stopped(monkeypatch):
    monkeypatch.setattr(services, "database_now", lambda: timezone.now() + 3 * services.JOBS_SILENT_AFTER)
    assert "Start `draftline jobs`" in only_failure("jobs")


def test_a_redis_that_is_a_replica_or_has_stopped(own_redis, settings):
    settings.REDIS_URL = own_redis.url
    assert failures() == {}
    with closing(redis.Redis.from_url(own_redis.url)) as client:
        client.config_set("min-replicas-to-write", 1)
    assert "NOREPLICAS" in only_failure("redis")
    own_redis.stop()
    assert "REDIS_URL" in only_failure("redis")


def test_a_mail_server_that_refuses_the_sender_is_down_or_has_left_someone_waiting(smtp, client, settings):  # noqa: F811
    assert failures() == {} and smtp.received == []
    smtp.refusals[settings.DEFAULT_FROM_EMAIL] = "553 Not your domain"
    assert "553 Not your domain" in (words := only_failure("mail")) and "DRAFTLINE_MAIL_FROM" in words
    settings.EMAIL_HOST_USER = settings.EMAIL_HOST_PASSWORD = "wrong"
    assert "Correct the password" in only_failure("mail")
    settings.EMAIL_HOST_USER, smtp.is_down, smtp.refusals = "", True, {}
    assert "DRAFTLINE_SMTP_URL" in only_failure("mail")
    client.post("/accounts/signup/", NEWCOMER)
    smtp.is_down = False
    assert "wait for their first mail: 1" in only_failure("mail")


def test_a_public_address_that_is_dead_or_not_ours_and_a_proxy_that_buffers(gateway, worker, settings):  # noqa: F811
    settings.PUBLIC_URL = gateway.url
    assert failures() == {}
    with proxy(gateway.url) as settings.PUBLIC_URL:
        assert "proxy_buffering off" in only_failure("streaming")
    with proxy(
        gateway.url, change=lambda _: {"authorization": "Bearer signed with another key"}
    ) as settings.PUBLIC_URL:
        assert "DRAFTLINE_SECRET_KEY" in only_failure("public address")
    for settings.PUBLIC_URL, cause in (
        (worker.url, "answers 404"),
        (f"http://127.0.0.1:{free_port()}", "Cannot reach"),
    ):
        assert cause in only_failure("public address")
    assert requests.post(gateway.url + doctor_stream.PATH).status_code == 401


def test_stripes_key_and_webhook(shop, settings):  # noqa: F811
    def of_stripe():
        return {name: words for name, words in failures().items() if name.startswith("stripe")}

    settings.PUBLIC_URL = f"http://127.0.0.1:{free_port()}"
    assert "no enabled endpoint" in of_stripe()["stripe webhook"]
    endpoint = shop.stripe.add_endpoint(f"{settings.PUBLIC_URL}/api/v1/stripe/webhook", list(webhooks.TYPES[:-1]))
    assert of_stripe()["stripe webhook"].endswith("Add these to it: charge.dispute.closed.")
    endpoint["enabled_events"] = ["*"]
    shop.buy()
    assert of_stripe() == {}
    settings.STRIPE_WEBHOOK_SECRETS = ["whsec_of_another_endpoint"]
    assert post_event(shop.stripe.events[0]).status_code == 400
    shop.stripe.events[0]["created"] = int(time.time()) - 600
    assert "DRAFTLINE_STRIPE_WEBHOOK_SECRET" in of_stripe()["stripe webhook"]
    settings.PRODUCTION = True
    [mode] = [each for each in checklist.run() if each.name == "stripe mode"]
    assert mode.state == "noted" and "test card" in mode.found and "stripe webhook" in of_stripe()
    settings.STRIPE_SECRET_KEY = "sk_test_revoked"
    assert list(of_stripe()) == ["stripe keys"] and "does not take the key" in of_stripe()["stripe keys"]


def test_a_pool_whose_worker_serves_another_model_is_dead_or_is_gone(worker):  # noqa: F811
    pool = worker.row.pool
    assert failures() == {}
    pools_settings.change(pool, None, served_model="qwen")
    assert "but this worker serves scripted" in only_failure("pool main")
    worker.close()
    assert f"Cannot connect to {worker.url}" in only_failure("pool main")
    controls.remove(worker.row, None)
    assert "no worker in service" in only_failure("pool main")
    pools_settings.change(pool, None, max_workers=2)
    assert failures() == {}


def test_a_server_that_lets_users_text_forge_a_turn_is_named(worker):  # noqa: F811
    with pytest.raises(CheckNote, match=f"forge a turn: {worker.url}"):
        pools.serves(worker.row.pool)
    with closing(GuardedWorker()) as ours:
        ours.describe(escapes_control_tokens=True)
        Worker.objects.update(url=ours.url)
        assert pools.serves(worker.row.pool) == "Workers that answer: 1."


def test_statements_that_would_lack_their_seller_or_a_script(settings, monkeypatch):
    settings.PRODUCTION = True
    assert "no legal name" in only_failure("statements")
    profile.change(None, legal_name="Acme Ltd", address="1 High Street")
    assert failures() == {}
    monkeypatch.undo()
    monkeypatch.setattr(typesetting, "installed_fonts", lambda: typst.Fonts(include_system_fonts=False))
    assert "Chinese, Japanese, Korean. Install fonts-noto" in only_failure("statements")


def test_a_proxy_that_ends_tls_and_does_not_say_so(gateway, settings, monkeypatch):  # noqa: F811
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)
    with proxy(gateway.url, tls=serving) as settings.PUBLIC_URL:
        assert "X-Forwarded-Proto" in only_failure("public address")
