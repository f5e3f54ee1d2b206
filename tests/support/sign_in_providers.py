"""GitHub's and Google's side of a sign-in: a code is good once, for the right client and PKCE verifier."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

CLIENT_ID, CLIENT_SECRET, ACCESS_TOKEN = "an id", "a secret", "an-access-token"


class Providers(HTTPServer):
    def __init__(self, email):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.email, self.is_verified = email, True
        self._asked = {}  # by code
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def consent(self, address):
        """The person agrees, on the page to which they were sent. Returns where they are sent back."""
        asked, code = dict(parse_qsl(urlsplit(address).query)), secrets.token_hex(8)
        assert (asked["client_id"], asked["code_challenge_method"]) == (CLIENT_ID, "S256")
        self._asked[code] = asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def answer(self, path, form, headers):
        if path in ("/login/oauth/access_token", "/token"):
            return self._exchange(form, is_google=path == "/token")
        if headers["authorization"].split()[1] != ACCESS_TOKEN:
            return 401, {"message": "Bad credentials"}
        if path == "/user":
            return 200, {"login": "octo", "id": 1, "name": None, "email": None}
        return 200, [{"email": self.email, "verified": self.is_verified, "primary": True, "visibility": "private"}]

    def _exchange(self, form, *, is_google):
        asked = self._asked.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        sent = form["client_id"], form["client_secret"], form["redirect_uri"], challenge.rstrip("=")
        if sent != (CLIENT_ID, CLIENT_SECRET, asked.get("redirect_uri"), asked.get("code_challenge")):
            return 400, {"error": "invalid_grant"}
        tokens = {"access_token": ACCESS_TOKEN, "scope": asked.get("scope", ""), "token_type": "bearer"}
        if is_google:
            now = int(time.time())
            claims = {"iss": "https://accounts.google.com", "aud": CLIENT_ID, "sub": "1", "iat": now, "exp": now + 3600}
            if "email" in asked["scope"].split():
                claims |= {"email": self.email, "email_verified": self.is_verified}
            tokens["id_token"] = jwt.encode(claims, rsa.generate_private_key(65537, 2048), "RS256")
        return 200, tokens


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        status, body = self.server.answer(self.path, dict(parse_qsl(form)), self.headers)
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
