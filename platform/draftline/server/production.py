"""Checks of the settings, made before a process starts with DRAFTLINE_ENV=production."""

import ipaddress
from collections.abc import Iterator

from draftline.core import environment
from draftline.core.errors import DraftlineError

# Django's own bars for a secret key.
_KEY_LENGTH = 50
_DIFFERENT_CHARACTERS = 5
_TOKEN_LENGTH = 32
_RANDOM = "random characters, as from `openssl rand -hex 32`"


def refuse_if_unsafe() -> None:
    """Raise if any setting is unsafe. All remedies are named at once, as each attempt may cost a deployment."""
    if remedies := list(_remedies()):
        numbered = " ".join(f"({number}) {remedy}" for number, remedy in enumerate(remedies, 1))
        raise DraftlineError(f"These settings are not safe for production. {numbered}")


def _remedies() -> Iterator[str]:
    if not environment.text("DATABASE_URL"):
        yield "Set DATABASE_URL to a PostgreSQL database: SQLite's file would be lost with the container."
    if not environment.text("REDIS_URL"):
        yield "Set REDIS_URL, so that all processes share rate limits, worker slots and jobs."

    key = environment.text("DRAFTLINE_SECRET_KEY")
    if _is_guessable(key, _KEY_LENGTH) or key.startswith("django-insecure-"):
        yield f"Set DRAFTLINE_SECRET_KEY to at least {_KEY_LENGTH} {_RANDOM}."
    if _is_guessable(environment.text("DRAFTLINE_WORKER_API_KEY"), _TOKEN_LENGTH):
        yield f"Set DRAFTLINE_WORKER_API_KEY, here and on workers, to at least {_TOKEN_LENGTH} {_RANDOM}."
    if (token := environment.text("DRAFTLINE_METRICS_TOKEN")) and _is_guessable(token, _TOKEN_LENGTH):
        yield f"Set DRAFTLINE_METRICS_TOKEN to at least {_TOKEN_LENGTH} {_RANDOM}, or unset it."

    public = environment.url("DRAFTLINE_PUBLIC_URL", "https", "http")
    if not (public and public.scheme == "https" and public.hostname):
        yield "Set DRAFTLINE_PUBLIC_URL to the site's https:// address."
    if "*" in environment.words("DRAFTLINE_ALLOWED_HOSTS"):
        yield "Take * out of DRAFTLINE_ALLOWED_HOSTS, and list the names by which workers call the gateway."
    proxies = environment.networks("DRAFTLINE_TRUSTED_PROXIES")
    if not proxies:
        yield "Set DRAFTLINE_TRUSTED_PROXIES to the address or network of the proxy that ends TLS."
    elif any(ipaddress.ip_network(proxy).prefixlen == 0 for proxy in proxies):
        yield "Narrow DRAFTLINE_TRUSTED_PROXIES to your own proxies: with /0, any client can choose its address."

    mail = environment.url("DRAFTLINE_SMTP_URL", "smtp", "smtp+tls", "smtps")
    if mail and mail.scheme == "smtp" and mail.password:
        yield "Begin DRAFTLINE_SMTP_URL with smtp+tls:// or smtps://, or its password is sent in the clear."
    stripe = environment.url("DRAFTLINE_STRIPE_API_URL", "https", "http")
    if stripe and stripe.scheme == "http":
        yield "Unset DRAFTLINE_STRIPE_API_URL or make it https://, or Stripe's key is sent in the clear."
    for name in ("DRAFTLINE_STAFF_SSO_ISSUER", "DRAFTLINE_SSO_PRIVATE_ISSUERS"):
        if any(issuer.startswith("http://") for issuer in environment.issuers(name)):
            yield f"Use https:// in {name}, or anyone on the way could sign in as someone else."


def _is_guessable(secret: str, length: int) -> bool:
    return len(secret) < length or len(set(secret)) < _DIFFERENT_CHARACTERS
