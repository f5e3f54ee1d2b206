"""Checks of what an installation depends on: the database, Redis, the jobs, mail, and what statements need."""

import smtplib
from datetime import timedelta
from email.utils import parseaddr
from typing import Any

from django.conf import settings
from django.core import mail
from django.core.cache import cache
from django.db import DatabaseError, connection
from django.utils.timesince import timesince
from redis import Redis, RedisError

from draftline.accounts.models import UnsentVerification
from draftline.core import data_dir, startup
from draftline.gateway import database_health
from draftline.ops.doctor.findings import TIMEOUT_SECONDS, CheckFailed, CheckNote
from draftline.site import profile
from draftline_billing.database import database_now, execute

_JOBS_SEEN_AT = "jobs-seen-at"
JOBS_SILENT_AFTER = timedelta(seconds=60)
_SCRIPTS = {
    **{"Cyrillic": "Ж", "Arabic": "ع", "Hebrew": "ש", "Devanagari": "क", "Bengali": "ক", "Tamil": "க", "Thai": "ก"},
    **{"Chinese": "汉", "Japanese": "あ", "Korean": "한"},
}


def database() -> str:
    if connection.vendor == "sqlite":
        if not (path := data_dir.sqlite_path()).exists():  # connecting would make one
            raise CheckFailed(
                f"There is none at {path}.", "Check --data-dir or DATABASE_URL, or run `draftline migrate`."
            )
        execute("SELECT count(*) FROM sqlite_master")
        _check_writing()
        return "SQLite answers. It serves one gateway process."
    if execute("SHOW transaction_read_only") == [("on",)]:
        raise CheckFailed(
            "PostgreSQL answers, but takes no writes.", "Point DATABASE_URL at the primary, not a replica."
        )
    _check_writing()
    return f"PostgreSQL {execute('SHOW server_version')[0][0].split()[0]} answers."


def _check_writing() -> None:
    if settings.CACHES["default"]["LOCATION"] not in connection.introspection.table_names():
        return  # it has not been migrated, as the next check says
    try:
        database_health.try_writing()
    except (DatabaseError, OSError) as error:
        raise CheckFailed(f"It answers, but a write failed: {error}", "Check that its disk has room.") from None


def migrations() -> str:
    if pending := startup.pending_migrations():
        raise CheckFailed(f"{pending} of them have not been applied.", "Run `draftline migrate`.")
    return "All are applied."


def redis() -> str:
    if not settings.REDIS_URL:
        raise CheckNote("Off, so rate limits are each process's own. Set REDIS_URL for more than one gateway.")
    timeouts = {"socket_connect_timeout": TIMEOUT_SECONDS, "socket_timeout": TIMEOUT_SECONDS}
    try:
        with Redis.from_url(settings.REDIS_URL, **timeouts) as client:
            client.eval("return redis.call('SET', KEYS[1], 1, 'EX', 1)", 1, "draftline:doctor")  # as rate limits do
    except RedisError as error:
        raise CheckFailed(
            f"Cannot use Redis: {error}", "Check that it is running and takes writes, and REDIS_URL."
        ) from None
    return "It answers, runs scripts and takes writes."


def note_jobs_alive() -> None:
    cache.set(_JOBS_SEEN_AT, database_now(), None)


def jobs() -> str:
    seen_at, now = cache.get(_JOBS_SEEN_AT), database_now()
    if seen_at and now - seen_at < JOBS_SILENT_AFTER:
        return f"A job ran {(now - seen_at).total_seconds():.0f} s ago."
    since = f"for {timesince(seen_at, now)}" if seen_at else "yet"
    raise CheckFailed(
        f"No job has run {since}, so mail, top-ups and statements wait.",
        "Start `draftline jobs`, with the same settings. One such process must run without `--no-schedule`.",
    )


def mail_server(*, has_tables: bool) -> str:
    """Check that the mail server takes our password and sender. Nothing is sent."""
    if not settings.MAIL_ENABLED:
        promos = " Promo codes are refused for an address that is not verified." if settings.PRODUCTION else ""
        raise CheckNote(
            f"Off, so addresses are not verified and nothing is mailed.{promos} Set DRAFTLINE_SMTP_URL to have it."
        )
    waiting = UnsentVerification.objects.count() if has_tables else 0
    stranded = f" New users who wait for their first mail: {waiting:,}." if waiting else ""
    where, sender = f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}", parseaddr(settings.DEFAULT_FROM_EMAIL)[1]
    try:
        backend: Any = mail.get_connection(timeout=TIMEOUT_SECONDS)
        with backend:
            backend.connection.ehlo_or_helo_if_needed()
            code, reply = backend.connection.mail(sender)
    except smtplib.SMTPAuthenticationError:
        raise CheckFailed(
            f"{where} refused to sign us in.{stranded}", "Correct the password in DRAFTLINE_SMTP_URL."
        ) from None
    except OSError as error:
        remedy = "Check the host and the port in DRAFTLINE_SMTP_URL, and whether it needs smtp+tls:// or smtps://."
        raise CheckFailed(f"Cannot use {where}: {error}.{stranded}", remedy) from None
    if code != 250:
        cause = f"{where} takes no mail from {sender}: {code} {reply.decode(errors='replace')}.{stranded}"
        raise CheckFailed(cause, "Set DRAFTLINE_MAIL_FROM to an address that it may send from.")
    if waiting:
        remedy = "The jobs try again each minute. If this stays, their log has what the server said."
        raise CheckFailed(f"{where} answers, but mail has failed.{stranded}", remedy)
    return f"{where} takes mail from {sender}."


def statements() -> str:
    """Check that statements have a seller and fonts.

    A gap fails in production, as an issued statement never changes.
    """
    from draftline.statements import typesetting  # Typst is large, and few processes ever need it

    site, faults = profile.read(), {}
    if not site.names_a_seller:
        faults["The seller has no legal name or no address."] = "Give them in the admin console, under Site."
    if missing := typesetting.without_a_font(list(_SCRIPTS.values())):
        scripts = ", ".join(name for name, sample in _SCRIPTS.items() if sample in missing)
        faults[f"No font here prints {scripts}."] = "Install fonts-noto-core and fonts-noto-cjk, and restart."
    if faults:
        cause, remedy = " ".join(faults), " ".join(faults.values())
        raise CheckFailed(cause, remedy) if settings.PRODUCTION else CheckNote(f"{cause} {remedy}")
    return f"They are from {site.legal_name}, and there are fonts for the main scripts."
