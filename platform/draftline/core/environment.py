"""Reads the environment's settings, and names the variable when one is wrong."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import dj_database_url

from draftline.core.data_dir import SQLITE_FILE
from draftline.core.errors import DraftlineError

# Set for a process of ours whose standard input is a pipe from its parent. It stops when the pipe closes.
CHILD_MARK = "DRAFTLINE_CHILD"
# Without these, a PostgreSQL that has vanished would hang its callers instead of failing them. One that is waiting for
# an answer sends nothing, so only keep-alives tell it.
_TIMEOUTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
}


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def words(name: str) -> list[str]:
    return text(name).replace(",", " ").split()


def networks(name: str) -> list[str]:
    """A list of IP addresses and networks. uvicorn would silently accept a misspelt one, and take `*` as everyone."""
    for word in words(name):
        try:
            ipaddress.ip_network(word)
        except ValueError:
            raise DraftlineError(
                f"{name} holds {word[:60]!r}, which is not an IP address or a network. "
                "List them as in 192.0.2.7, 10.0.0.0/8, with no port and no bits set after a network's prefix."
            ) from None
    return words(name)


def whole_number(name: str, default: int, *, least: int, most: int) -> int:
    given = text(name, str(default))
    if not (re.fullmatch("[0-9]{1,18}", given) and least <= int(given) <= most):
        raise DraftlineError(f"{name} must be a whole number from {least:,} to {most:,}.")
    return int(given)


def switch(name: str) -> bool:
    given = text(name, "off").lower()
    if given not in ("on", "true", "yes", "1", "off", "false", "no", "0"):
        raise DraftlineError(f"{name} must be on or off.")
    return given in ("on", "true", "yes", "1")


def one_of(name: str, default: str, *others: str) -> str:
    given = text(name, default).lower()
    if given != default and given not in others:
        raise DraftlineError(f"{name} must be one of {', '.join((default, *others))}.")
    return given


def url(name: str, *schemes: str) -> SplitResult | None:
    if not text(name):
        return None
    try:
        parts = urlsplit(text(name))
        parts.port  # noqa: B018 - raises on a port that is not a number
    except ValueError:
        parts = None
    if parts is None or parts.scheme not in schemes or not (parts.netloc or parts.path):
        # The value may hold a password, so it is not repeated.
        raise DraftlineError(f"{name} is not a usable address. It must look like {schemes[0]}://host:port.")
    return parts


def database(folder: Path) -> dict[str, Any]:
    if url("DATABASE_URL", "postgresql", "postgres"):
        config: dict[str, Any] = dict(dj_database_url.parse(text("DATABASE_URL")))
        if not config["NAME"]:
            raise DraftlineError("DATABASE_URL names no database. End it with one, as in postgresql://host/draftline.")
        return config | {"ENGINE": "draftline.core.postgresql", "OPTIONS": _TIMEOUTS | config.get("OPTIONS", {})}
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": folder / SQLITE_FILE,
        "OPTIONS": {
            # Taking the write lock at BEGIN is SQLite's form of locking a wallet.
            "transaction_mode": "IMMEDIATE",
            "timeout": 15,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
        },
    }


def redis_url() -> str:
    server = url("REDIS_URL", "redis", "rediss")
    if server is None:
        return ""
    if not re.fullmatch(r"/?[0-9]*", server.path):
        raise DraftlineError("REDIS_URL is not a usable address. Its path is a database's number, as in /0.")
    if server.scheme == "redis" and "ssl_" in server.query:
        raise DraftlineError("REDIS_URL is not a usable address. With TLS options it must begin rediss://.")
    return text("REDIS_URL")


def file_storage() -> dict[str, Any]:
    """Django's settings for the storage that all processes share, or nothing if there is none."""
    given = text("DRAFTLINE_FILES_URL")
    if bucket := re.fullmatch(r"s3://([\w.-]{3,255})((?:/(?!\.\.?(?:/|$))[\w.=-]+)*)/?", given, re.ASCII):
        # boto3 reads the other AWS_ variables by itself.
        options = {"bucket_name": bucket[1], "location": bucket[2][1:], "region_name": text("AWS_REGION") or None}
        return {"BACKEND": "draftline.files.bucket.Bucket", "OPTIONS": options}
    if given.startswith("file:///"):
        return folder_storage(Path(unquote(given.removeprefix("file://"))))
    if given:
        raise DraftlineError(
            "DRAFTLINE_FILES_URL is not a usable address. It must look like s3://bucket, s3://bucket/prefix or "
            "file:///shared/folder. An S3 server's own address goes in AWS_ENDPOINT_URL, and its keys in "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return {}


def folder_storage(folder: Path) -> dict[str, Any]:
    return {"BACKEND": "draftline.files.folder.Folder", "OPTIONS": {"location": str(folder)}}


def smtp() -> dict[str, Any]:
    """Django's mail settings, or nothing while mail is off."""
    server = url("DRAFTLINE_SMTP_URL", "smtp", "smtp+tls", "smtps")
    if server is None:
        return {}
    if not text("DRAFTLINE_PUBLIC_URL"):
        raise DraftlineError("Mail holds links to the site. Set DRAFTLINE_PUBLIC_URL beside DRAFTLINE_SMTP_URL.")
    return {
        "EMAIL_BACKEND": "django.core.mail.backends.smtp.EmailBackend",
        "EMAIL_HOST": server.hostname,
        "EMAIL_PORT": server.port or {"smtp": 25, "smtp+tls": 587, "smtps": 465}[server.scheme],
        "EMAIL_HOST_USER": unquote(server.username or ""),
        "EMAIL_HOST_PASSWORD": unquote(server.password or ""),
        "EMAIL_USE_TLS": server.scheme == "smtp+tls",
        "EMAIL_USE_SSL": server.scheme == "smtps",
        "EMAIL_TIMEOUT": 10,
    }


def stripe_keys() -> tuple[str, list[str]]:
    """The secret key, and the webhook's signing secrets: two while one is being replaced. Empty while buying is off."""
    key, secrets = text("DRAFTLINE_STRIPE_SECRET_KEY"), words("DRAFTLINE_STRIPE_WEBHOOK_SECRET")
    if not key and not secrets:
        return "", []
    if not re.fullmatch(r"[sr]k_(test|live)_\w+", key, re.ASCII):
        raise DraftlineError("DRAFTLINE_STRIPE_SECRET_KEY must be a secret or restricted key, which begins sk_ or rk_.")
    if not secrets or not all(secret.startswith("whsec_") for secret in secrets):
        raise DraftlineError("DRAFTLINE_STRIPE_WEBHOOK_SECRET must be the signing secret, which begins whsec_.")
    return key, secrets


def issuers(name: str) -> list[str]:
    """A list of OpenID Connect issuers, each without a last slash."""
    if not all(re.fullmatch(r"https?://[\w.:\[\]-]+(/[^?#]*)?", word, re.ASCII) for word in words(name)):
        raise DraftlineError(f"{name} takes an issuer's whole address, as in https://id.example.com/realms/main.")
    return [word.rstrip("/") for word in words(name)]


def staff_provider() -> dict[str, Any]:
    """The OpenID Connect provider through which staff can sign in, or nothing if there is none."""
    given = {
        "issuer": next(iter(issuers("DRAFTLINE_STAFF_SSO_ISSUER")), ""),
        "client_id": text("DRAFTLINE_STAFF_SSO_CLIENT_ID"),
        "secret": text("DRAFTLINE_STAFF_SSO_CLIENT_SECRET"),
        "domains": tuple(domain.lower() for domain in words("DRAFTLINE_STAFF_SSO_DOMAINS")),
    }
    if all(given.values()):
        return given
    if any(given.values()) or switch("DRAFTLINE_STAFF_SSO_REQUIRED"):
        raise DraftlineError(
            "Single sign-on for staff needs all of DRAFTLINE_STAFF_SSO_ISSUER, DRAFTLINE_STAFF_SSO_CLIENT_ID, "
            "DRAFTLINE_STAFF_SSO_CLIENT_SECRET and DRAFTLINE_STAFF_SSO_DOMAINS."
        )
    return {}


def name_server(name: str) -> tuple[str, int] | None:
    if (server := url(name, "dns")) is None:
        return None
    try:
        return str(ipaddress.ip_address(server.hostname or "")), server.port or 53
    except ValueError:
        raise DraftlineError(f"{name} must have an IP address, as in dns://192.0.2.53.") from None


def sign_in_providers(*names: str) -> dict[str, Any]:
    """allauth's settings for the named sign-in providers that have a client id and a secret."""
    providers = {}
    for name in names:
        variables = [f"DRAFTLINE_{name.upper()}_CLIENT_{part}" for part in ("ID", "SECRET")]
        client_id, secret = map(text, variables)
        if bool(client_id) != bool(secret):
            raise DraftlineError(f"Set both {' and '.join(variables)}, or neither.")
        if client_id:
            providers[name] = {"APPS": [{"client_id": client_id, "secret": secret}], "OAUTH_PKCE_ENABLED": True}
    return providers
