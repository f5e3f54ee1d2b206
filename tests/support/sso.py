"""A name server and an OpenID Connect provider, both on loopback. The provider is oidc-provider-mock's."""

import base64
import hashlib
import json
import re
import socketserver
import threading
import warnings
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import dns.message
import dns.rcode
import dns.rrset
import flask
import jwt
import oidc_provider_mock
import pytest
from authlib.deprecate import AuthlibDeprecationWarning
from django.test import Client
from django.utils import timezone
from werkzeug.serving import WSGIRequestHandler, make_server

from draftline.core import encryption
from draftline.sso.models import Connection
from tests.web.reading import element


@contextmanager
def _serving(server):
    thread = threading.Thread(target=server.serve_forever, args=[0.005])
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


@pytest.fixture
def name_server(settings):
    """The only TXT records that there are: by name, a list of values, or None for a server that fails."""
    records = {}

    def answer(request, client, _):
        reply = dns.message.make_response(dns.message.from_wire(request[0]))
        name = reply.question[0].name
        if values := records.get(name.to_text(omit_final_dot=True), []):
            reply.answer.append(dns.rrset.from_text_list(name, 60, "IN", "TXT", [f'"{each}"' for each in values]))
        else:
            reply.set_rcode(dns.rcode.SERVFAIL if values is None else dns.rcode.NXDOMAIN)
        request[1].sendto(reply.to_wire(), client)

    with _serving(socketserver.UDPServer(("127.0.0.1", 0), answer)) as server:
        settings.SSO_NAME_SERVER = server.server_address
        yield records


class _Quiet(WSGIRequestHandler):
    def log(self, *arguments):
        pass


class Provider:
    """The mock. It ignores PKCE, so that is checked here. `changes` has a function for each path's JSON answer."""

    _app = current = None

    def __init__(self, url):
        self.url, self.paths, self.changes, self._challenges = url, [], {}, {}
        self._http, Provider.current = self.app().test_client(), self

    @classmethod
    def app(cls):
        if cls._app is None:  # making its key is slow
            cls._app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True)
            cls._app.after_request(lambda response: cls.current._watch(flask.request, response))
        return cls._app

    def register(self, redirect_uri, **more):
        client = self._http.post("/oauth2/clients", json={"redirect_uris": [redirect_uri], **more}).json
        return {"issuer": self.url, "client_id": client["client_id"], "secret": client["client_secret"]}

    def knows(self, subject, **claims):
        self._http.put(f"/users/{subject}", json=claims)

    def authorise(self, url, subject):
        """What a person does at the provider. Returns the address to which it sends them back."""
        answer = self._http.post(url, data={"sub": subject})
        assert answer.location, answer.text[:300]
        return answer.location

    def changes_id_token(self, key=None, algorithm="RS256", **claims):
        """Have each ID token signed anew with other claims, by default with the provider's own key."""

        def change(tokens):
            own = flask.g.oidc_provider_mock_storage.jwk
            given = jwt.decode(tokens["id_token"], options={"verify_signature": False}) | claims
            kept = {name: value for name, value in given.items() if value is not None}
            signer = own.get_private_key() if key is None else key
            return tokens | {"id_token": jwt.encode(kept, signer, algorithm)}

        self.changes["/oauth2/token"] = change

    def _watch(self, request, response):
        self.paths.append(request.path)
        if request.path == "/oauth2/authorize" and "code=" in (response.location or ""):
            self._challenges[dict(parse_qsl(urlsplit(response.location).query))["code"]] = request.args[
                "code_challenge"
            ]
        if request.path == "/oauth2/token" and response.status_code == 200:
            digest = hashlib.sha256(request.form["code_verifier"].encode()).digest()
            assert base64.urlsafe_b64encode(digest).rstrip(b"=").decode() == self._challenges[request.form["code"]]
        if response.mimetype == "text/html":  # its pages take a style sheet from the internet, and have no icon
            response.set_data(
                re.sub(r"<link[^>]*>", '<link rel="icon" href="data:,">', response.get_data(as_text=True))
            )
        if change := self.changes.get(request.path):
            if isinstance(changed := change(response.json), flask.Response):
                return changed
            response.set_data(json.dumps(changed))
        return response


@contextmanager
def running_provider(host="127.0.0.1", tls=None):
    server = make_server(host, 0, Provider.app(), threaded=True, request_handler=_Quiet, ssl_context=tls)
    with _serving(server):
        yield Provider(f"{'https' if tls else 'http'}://{host}:{server.server_port}")


@pytest.fixture
def provider(settings, monkeypatch):
    """A provider on the operator's own network, which the operator has allowed."""
    warnings.simplefilter("ignore", AuthlibDeprecationWarning)  # the mock's; pytest undoes this after the test
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    with running_provider() as running:
        settings.SSO_PRIVATE_ISSUERS, settings.PUBLIC_URL = [running.url], ""
        yield running


def redirect_uri(organisation, site="http://testserver"):
    return f"{site}/sso/callback/{organisation.slug}/"


def connect(organisation, provider, domain="example.com", **more):
    """Give an organisation a proved domain and a provider, without the pages."""
    organisation.sso_domains.get_or_create(name=domain, defaults={"proved_at": timezone.now()})
    client = provider.register(redirect_uri(organisation), **more)
    client["sealed_secret"] = encryption.seal(client.pop("secret"))
    return Connection.objects.create(organisation=organisation, default_role="developer", **client)


def leave_for(provider, browser, email, subject=None, start="/sso/", **claims):
    """Begin a sign-in, and sign in at the provider. Returns the address that ends it."""
    provider.knows(subject or email, **{"email": email, "email_verified": True} | claims)
    page = browser.post(start, {"email": "someone@example.com"})
    return provider.authorise(element(page, "to-provider")["href"], subject or email)


def sign_on(provider, email, browser=None, **options):
    """The page at which a whole single sign-on ends. Its `client` is the browser."""
    browser = browser or Client()
    return browser.get(leave_for(provider, browser, email, **options), follow=True)


def who(browser):
    """The id of the user whose session a browser has, after one more request."""
    browser.get("/team/")
    return int(browser.session.get("_auth_user_id", 0))
