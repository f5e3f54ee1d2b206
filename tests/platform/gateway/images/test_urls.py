"""Images at `https` URLs. Every connection here is to this test's own server, on two loopback addresses."""

import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from draftline.core import public_http
from draftline.gateway.generation import images
from draftline.gateway.images import decoder, fetching
from tests.support.calls import Api
from tests.support.formats import CHAT, CONVERSATIONS, RESPONSES, in_each
from tests.support.pictures import asking_about, files_sent, plain

pytestmark = pytest.mark.process
PUBLIC, PRIVATE = "127.0.0.2", "127.0.0.1"  # the first is taken for a public address
RED, AUTHORITY = plain("red"), trustme.CA()


class Site(ThreadingHTTPServer):
    """Answers each path in `pages` with its status, headers and body. A body of None never comes."""

    def __init__(self, host):
        super().__init__((host, 0), Page)
        self.url, self.pages, self.asked, self.connections = f"https://{host}:{self.server_port}", {}, [], 0
        self.closing, self._tls = threading.Event(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        AUTHORITY.issue_cert(host, "localhost").configure_cert(self._tls)
        self.pages["/red"] = 200, {}, RED
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def get_request(self):
        connection, address = super().get_request()
        self.connections += 1
        return self._tls.wrap_socket(connection, server_side=True), address

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        status, headers, body = self.server.pages.get(self.path, (404, {}, b"an inner secret"))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.server.closing.wait() if body is None else self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def _trusted(monkeypatch):
    context, is_public = ssl.create_default_context(), public_http.is_public
    AUTHORITY.configure_trust(context)
    monkeypatch.setattr(public_http, "tls", lambda: context)
    monkeypatch.setattr(public_http, "is_public", lambda host: host == PUBLIC or is_public(host))


@pytest.fixture
def site():
    with Site(PUBLIC) as site:
        yield site


@pytest.fixture
def inner():
    with Site(PRIVATE) as site:
        yield site


def cause(api, *urls):
    reply = CHAT.ask(api, **asking_about(CHAT, *urls))
    assert (reply.status, reply.error["code"], reply.error["param"]) == (400, "invalid_image", "messages[0].content[1]")
    assert api.balance() == 1
    return reply.error["message"]


@in_each(*CONVERSATIONS)
def test_the_gateway_fetches_it_and_the_worker_gets_only_bytes(api, worker, site, wire):
    site.pages["/a%2Fb?signature=x%2By%3D"] = 302, {"location": "/red", "set-cookie": "seen=1"}, b""
    assert wire.ask(api, **asking_about(wire, f"{site.url}/a%2Fb?signature=x%2By%3D")).status == 200
    assert files_sent(worker) == [RED]
    assert not any({"authorization", "cookie"} & {name.lower() for name in headers} for _, headers in site.asked)


def test_a_private_address_is_never_connected_to_however_it_is_spelt(api, inner):
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "0x7f.0.0.1", "127.1"):
        assert "an inner secret" not in cause(api, f"https://{host}:{inner.server_port}/red")
    assert "public address" in cause(api, f"{inner.url}/red")
    assert inner.connections == 0


def test_nor_is_one_that_a_redirect_names(api, site, inner):
    for location in (f"{inner.url}/red", f"//localhost:{inner.server_port}/red"):
        site.pages["/away"] = 307, {"location": location}, b""
        assert "public address" in cause(api, f"{site.url}/away")
    assert inner.connections == 0


def test_each_failure_of_its_server_is_explained(api, site, monkeypatch):
    for page, explanation in (
        ((404, {}, b"an inner secret"), "answered 404."),
        ((200, {"content-type": "image/png"}, b"<html>"), "is not a whole PNG"),
        ((200, {"content-length": "9999"}, RED), "broke off"),
        ((200, {}, b"x" * (2 * decoder.MAX_BYTES)), "is over 10 MiB"),
        ((200, {"content-length": str(10**12)}, None), "is over 10 MiB"),
        ((302, {"location": "/page"}, b""), "more than 3 times"),
        ((302, {"location": site.url.replace("https", "http")}, b""), "not `https`"),
    ):
        site.pages["/page"] = page
        assert explanation in cause(api, f"{site.url}/page")
    assert all("not valid" in cause(api, url) for url in ("https://[", "https://[::1]@/"))
    monkeypatch.setattr(fetching, "FETCH_SECONDS", 0.3)
    site.pages["/page"] = 200, {}, None
    assert "did not arrive in 0.3 seconds" in cause(api, f"{site.url}/page")


def test_a_certificate_is_checked(monkeypatch, site, request):
    monkeypatch.setattr(public_http, "tls", ssl.create_default_context)
    assert "certificate" in cause(request.getfixturevalue("api"), f"{site.url}/red")


def test_a_requests_images_have_a_limit_together(api, site, monkeypatch):
    monkeypatch.setattr(images, "MAX_BYTES", 3 * len(RED))
    assert CHAT.ask(api, **asking_about(CHAT, *[f"{site.url}/red"] * 4)).status == 413


def test_a_stored_conversation_keeps_its_image_when_the_url_has_gone(api, worker, site):
    first = RESPONSES.ask(api, **asking_about(RESPONSES, f"{site.url}/red"))
    del site.pages["/red"]
    assert RESPONSES.ask(api, previous_response_id=first.id).status == 200
    assert (files_sent(worker), len(site.asked)) == ([RED], 1)


def test_a_slow_name_server_holds_up_no_other_organisation(api, site, stranger, monkeypatch):
    stranger.give("1")
    look_up, waiting, release = socket.getaddrinfo, [], threading.Event()

    def slow_or_ours(host, *arguments):
        if host.endswith(".test"):
            waiting.append(host)
            release.wait()
            raise socket.gaierror
        return look_up(PUBLIC if host == "localhost" else host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slow_or_ours)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(fetching, "FETCH_SECONDS", 0.3)
            for _ in range(2):
                assert CHAT.ask(api, **asking_about(CHAT, *(f"https://{n}.test" for n in range(30)))).status == 400
        assert len(waiting) == public_http.LOOKUPS_AT_ONCE // 2
        theirs = asking_about(CHAT, f"https://localhost:{site.server_port}/red")
        assert CHAT.ask(Api(api.url, stranger.secret), **theirs).status == 200
    finally:
        release.set()
