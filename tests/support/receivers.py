"""Servers that receive webhooks. They are on loopback addresses, and no name is looked up outside this process."""

import json
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import NamedTuple

import pytest
import trustme
from django.utils import timezone

from draftline.core import public_http
from draftline.outbox.models import WebhookDelivery, WebhookEndpoint

PUBLIC, PRIVATE = "127.0.0.2", "127.0.0.1"  # the first is taken for a public address
AUTHORITY = trustme.CA()


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Answers 204, or what `answers` has for a path: a status and headers, or a function of the handler."""

    request_queue_size = 128

    def __init__(self, host):
        super().__init__((host, 0), _Handler)
        self.url, self.answers, self.posts, self.connections = f"https://{host}:{self.server_port}", {}, [], 0
        self.released, self._tls = threading.Event(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        AUTHORITY.issue_cert(host, "*.hooks.test").configure_cert(self._tls)
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def named(self, name):
        return f"https://{name}.hooks.test:{self.server_port}"

    def at(self, path):
        return [post for post in self.posts if post.path == path]

    def finish_request(self, connection, address):
        self.connections += 1
        with suppress(OSError), self._tls.wrap_socket(connection, server_side=True) as secure:
            super().finish_request(secure, address)

    def __exit__(self, *exception):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(
            Post(self.path, dict(self.headers), self.rfile.read(int(self.headers["content-length"])))
        )
        answer = self.server.answers.get(self.path, (204, {}))
        answer(self) if callable(answer) else self.answer(*answer)

    def answer(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def stalls(handler):
    handler.server.released.wait()
    handler.answer(204, {})


def dribbles(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
    while not handler.server.released.wait(0.05):
        handler.wfile.write(b"a")


def floods(handler):
    handler.answer(200, {})
    while not handler.server.released.is_set():
        handler.wfile.write(bytes(1 << 16))


@pytest.fixture
def names(monkeypatch):
    """The only names that there are: each one's address, or a function that gives it."""
    known, look_up, is_public = {"localhost": PRIVATE}, socket.getaddrinfo, public_http.is_public

    def getaddrinfo(host, *arguments, **options):
        with suppress(ValueError):
            return look_up(str(ip_address(host)), *arguments, **options)
        if not (address := known.get(host)):
            raise socket.gaierror(socket.EAI_NONAME, "No such name")
        return look_up(address() if callable(address) else address, *arguments, **options)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(context)
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(public_http, "tls", lambda: context)
    monkeypatch.setattr(public_http, "is_public", lambda host: host == PUBLIC or is_public(host))
    return known


@pytest.fixture
def receiver(names):
    with Receiver(PUBLIC) as server:
        yield server


def let_time_pass():
    """Make every waiting delivery due, and end every endpoint's rest."""
    WebhookDelivery.objects.update(due_at=timezone.now())
    WebhookEndpoint.objects.update(rests_until=timezone.now())


def queued_events():
    return [json.loads(body) for body in WebhookDelivery.objects.order_by("pk").values_list("body", flat=True)]
