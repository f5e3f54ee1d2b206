"""OpenID Connect's code flow, as its client.

allauth's own client is not used: it would fetch any address that a customer gave, without a limit on the answer's
size, and does not check the ID token's signature.
"""

import asyncio
import json
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote_plus

import aiohttp
import jwt
from django.conf import settings
from yarl import URL

from draftline.core import public_http
from draftline.core.errors import DraftlineError, forbidden
from draftline.core.text import mail_address
from draftline.sso.providers import Provider

TIMEOUT_SECONDS = 10.0  # for all the requests of one step together
MAX_BYTES = 256 << 10
_MAX_URL_CHARACTERS = 2048
_CLOCK_SKEW_SECONDS = 60
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_PUBLIC_PARTS = ("kty", "alg", "n", "e", "crv", "x", "y")  # loading a key's private parts can take very long
_GOOGLE = "https://accounts.google.com"

Json = dict[str, Any]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Person:
    """Someone for whom a provider has vouched. The address is in lower case, and in one of the provider's domains."""

    subject: str
    email: str
    is_verified: bool  # some providers never say


class Discovery(NamedTuple):
    issuer: str
    authorize: URL
    token: URL
    keys: URL
    userinfo: URL | None
    takes_secret_in_form: bool


def discover(provider: Provider) -> Discovery:
    """Read a provider's discovery document. Like `identify`, call it with no transaction open."""
    return _run(provider, lambda client: client.discover())


def identify(provider: Provider, *, code: str, redirect_uri: str, verifier: str, nonce: str) -> Person:
    """Exchange a code for the person who signed in."""
    grant = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri, "code_verifier": verifier}
    return _person_in(_run(provider, lambda client: client.claims(grant, nonce)), provider)


def error_code(given: object) -> str:
    """An OAuth error's code in brackets. Nothing else that a provider says is shown, as it could pose as our text."""
    return f" ({given})" if isinstance(given, str) and re.fullmatch("[a-z_]{1,40}", given) else ""


def _run(provider: Provider, step: Callable[["_Client"], Awaitable[Result]]) -> Result:
    async def within_the_time() -> Result:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await step(_Client(provider))

    try:
        return asyncio.run(within_the_time())
    except TimeoutError:
        raise _failed(f"The provider did not answer in {TIMEOUT_SECONDS:g} seconds.") from None
    except aiohttp.ClientSSLError:
        raise _failed("The provider's certificate is not valid, or its TLS handshake failed.") from None
    except (aiohttp.ClientConnectorError, aiohttp.InvalidURL, UnicodeError):
        # One message for all, or it would tell a stranger what this site's own network has.
        raise _failed("The provider is not at a public address that answers.") from None
    except aiohttp.ClientError:
        raise _failed("The provider closed the connection, or its answer was not HTTP.") from None


class _Unauthorised(DraftlineError):
    """A provider did not take the credentials that came with a request."""


class _Client:
    def __init__(self, provider: Provider) -> None:
        self._provider, self._http = provider, public_http.PublicHttp(lookups_at_once=2)
        self._is_trusted = provider.organisation is None or provider.issuer in settings.SSO_PRIVATE_ISSUERS

    async def discover(self) -> Discovery:
        address = self._url(f"{self._provider.issuer}/.well-known/openid-configuration", "issuer")
        found = await self._fetch("discovery document", address)
        if not isinstance(issuer := found.get("issuer"), str) or issuer.rstrip("/") != self._provider.issuer:
            raise _failed("The provider's discovery document names another issuer. Use the one that it gives.")
        methods = found.get("token_endpoint_auth_methods_supported")
        return Discovery(
            issuer,
            self._url(found.get("authorization_endpoint"), "authorization_endpoint"),
            self._url(found.get("token_endpoint"), "token_endpoint"),
            self._url(found.get("jwks_uri"), "jwks_uri"),
            self._url(userinfo, "userinfo_endpoint") if (userinfo := found.get("userinfo_endpoint")) else None,
            isinstance(methods, list) and "client_secret_post" in methods,
        )

    async def claims(self, grant: dict[str, str], nonce: str) -> Json:
        client_id, secret = self._provider.client_id, self._provider.secret
        if secret is None:
            raise _failed("This site can no longer read the client secret. An owner must enter it again.")
        found = await self.discover()
        tokens = await self._tokens(found, grant, secret)
        claims = _verified(tokens.get("id_token"), await self._fetch("key set", found.keys), found.issuer, client_id)
        if claims.get("nonce") != nonce:
            raise _failed("The provider's ID token is not valid: it belongs to another sign-in.")
        access_token = str(tokens.get("access_token", ""))
        if "email" in claims or not (found.userinfo and re.fullmatch("[ -~]+", access_token)):
            return claims
        more = await self._fetch("userinfo", found.userinfo, headers={"authorization": f"Bearer {access_token}"})
        if more.get("sub") != claims["sub"]:
            raise _failed("The provider's userinfo is about someone other than its ID token.")
        return claims | more

    async def _tokens(self, found: Discovery, grant: dict[str, str], secret: str) -> Json:
        """Some providers hold a client to one way of sending its secret, and do not say which. So both are tried."""
        client_id = self._provider.client_id
        basic = b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
        in_form: Json = {"data": grant | {"client_id": client_id, "client_secret": secret}}
        in_header: Json = {"data": grant, "headers": {"authorization": f"Basic {basic}"}}
        for sent in (in_form, in_header) if found.takes_secret_in_form else (in_header, in_form):
            with suppress(_Unauthorised):
                return await self._fetch("token endpoint", found.token, "POST", **sent)
        raise _failed("The provider refused the client ID or secret. The secret may have expired.")

    def _url(self, given: object, name: str) -> URL:
        try:
            url = URL(given if isinstance(given, str) and len(given) <= _MAX_URL_CHARACTERS else "")
            is_plain = url.raw_host and str(url).isprintable() and not (url.raw_user or url.raw_password)
            if is_plain and (url.scheme == "https" or self._may_be_private(url)):
                return url
        except (ValueError, IndexError):  # the parser of URLs raises both
            pass
        raise _failed(f"The provider's {name} must be a valid https:// address.")

    def _may_be_private(self, url: URL) -> bool:
        """The operator's trust in an issuer covers its own scheme, host and port, and no other that it may name."""
        return self._is_trusted and url.origin() == URL(self._provider.issuer).origin()

    async def _fetch(self, what: str, url: URL, method: str = "GET", **options: Any) -> Json:
        async with (
            self._http.session(what, may_be_private=self._may_be_private(url)) as session,
            session.request(method, url, allow_redirects=False, **options) as response,
        ):
            body = b""
            async for piece in response.content.iter_any():
                if len(body := body + piece) > MAX_BYTES:
                    raise _failed(f"The provider's {what} is larger than {MAX_BYTES >> 10} KiB.")
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            answer = None
        if response.status != 200:
            error = answer.get("error") if isinstance(answer, dict) else None
            is_unauthorised = error == "invalid_client" or (response.status == 401 and error != "invalid_grant")
            cause = f"The provider's {what} answered {response.status}{error_code(error)}."
            raise _failed(cause, _Unauthorised if is_unauthorised else DraftlineError)
        if not isinstance(answer, dict):
            raise _failed(f"The provider's {what} is not a JSON object.")
        return answer


def _verified(id_token: Any, key_set: Json, issuer: str, client_id: str) -> Json:
    try:
        key_id = jwt.get_unverified_header(id_token).get("kid")
        key = next(it for it in key_set["keys"] if it.get("use", "sig") == "sig" and key_id in (None, it.get("kid")))
        claims: Json = jwt.decode(
            id_token,
            jwt.PyJWK({name: key[name] for name in _PUBLIC_PARTS if name in key}).key,
            algorithms=_ALGORITHMS,
            issuer=[issuer, issuer.partition("//")[2]] if issuer == _GOOGLE else [issuer],  # Google uses both
            audience=client_id,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "iat", "sub"]},
        )
    except (jwt.InvalidIssuerError, jwt.InvalidAudienceError):
        cause = "it is from another issuer, or for another client"
    except (jwt.ExpiredSignatureError, jwt.ImmatureSignatureError):
        cause = "it has expired, or the provider's clock is wrong"
    except jwt.MissingRequiredClaimError as error:
        cause = f"it has no {error.claim}"
    except (jwt.PyJWTError, StopIteration, LookupError, TypeError, ValueError, AttributeError):  # any JSON may come
        cause = "it is missing, malformed or not signed with one of the provider's keys"
    else:
        if claims.get("azp", client_id) == client_id:
            return claims
        cause = "it was issued to another client"
    raise _failed(f"The provider's ID token is not valid: {cause}.")


def _person_in(claims: Json, provider: Provider) -> Person:
    subject, email, verified = claims["sub"], claims.get("email"), claims.get("email_verified")
    if not re.fullmatch("[ -~]{1,255}", subject):
        raise _failed("The provider's ID token is not valid: its sub must be up to 255 ASCII characters.")
    # Lower case would turn some other letters, such as the Kelvin sign, into those of someone else's address.
    if not (isinstance(email, str) and email.isascii()):
        raise _failed("The provider gave no mail address in ASCII. It must send the email claim.")
    email = mail_address(email, param="email")
    if not provider.serves(email):
        raise forbidden(f"The provider vouched for {email}, but may vouch only for {', '.join(provider.domains)}.")
    if verified is not None and str(verified).lower() != "true":
        raise forbidden(f"The provider has not verified {email}. Verify it there, and try again.")
    if provider.issuer == _GOOGLE and not claims.get("hd"):  # anyone can keep a private account under an old address
        raise forbidden(f"{email} is a personal Google account. Use the one that your company manages.")
    return Person(subject, email, is_verified=verified is not None)


def _failed(cause: str, kind: type[DraftlineError] = DraftlineError) -> DraftlineError:
    return kind(cause, status=502, code="provider_failed")
