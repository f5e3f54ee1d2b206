"""The database, its migrations, Redis, and the jobs that depend on them."""

from datetime import timedelta

from django.conf import settings
from django.core.cache import cache
from django.db import connection
from django.utils.timesince import timesince
from redis import Redis, RedisError

from draftline.core import data_dir, startup
from draftline.ops.doctor.findings import TIMEOUT_SECONDS, Broken, Noted
from draftline_billing.database import database_now, execute

_JOBS_SEEN_AT = "jobs-seen-at"
JOBS_SILENT_AFTER = timedelta(seconds=60)


def database() -> str:
    if connection.vendor == "sqlite":
        if not (path := data_dir.sqlite_path()).exists():  # connecting would make one
            raise Broken(f"There is none at {path}.", "Check --data-dir or DATABASE_URL, or run `draftline migrate`.")
        execute("SELECT count(*) FROM sqlite_master")
        return "SQLite answers. It serves one gateway process."
    if execute("SHOW transaction_read_only") == [("on",)]:
        raise Broken("PostgreSQL answers, but takes no writes.", "Point DATABASE_URL at the primary, not a replica.")
    return f"PostgreSQL {execute('SHOW server_version')[0][0].split()[0]} answers."


def migrations() -> str:
    if pending := startup.pending_migrations():
        raise Broken(f"{pending} of them have not been applied.", "Run `draftline migrate`.")
    return "All are applied."


def redis() -> str:
    if not settings.REDIS_URL:
        raise Noted("Off, so rate limits are each process's own. Set REDIS_URL for more than one gateway.")
    timeouts = {"socket_connect_timeout": TIMEOUT_SECONDS, "socket_timeout": TIMEOUT_SECONDS}
    try:
        with Redis.from_url(settings.REDIS_URL, **timeouts) as client:
            client.eval("return redis.call('SET', KEYS[1], 1, 'EX', 1)", 1, "draftline:doctor")  # as rate limits do
    except RedisError as error:
        raise Broken(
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
    raise Broken(
        f"No job has run {since}, so mail, top-ups and statements wait.",
        "Start `draftline jobs`, with the same settings. One such process must run without `--no-schedule`.",
    )
