"""Runs every check in order. A check returns what it found, or raises `CheckFailed` or `CheckNote`."""

from collections.abc import Callable
from functools import partial

from django.conf import settings
from django.db import Error as DatabaseError

from draftline.fleet.models import Pool
from draftline.ops.doctor import address, file_storage, payments, pools, services
from draftline.ops.doctor.findings import CheckFailed, CheckNote, Finding
from draftline_billing.payments.models import Invoice


def run() -> list[Finding]:
    findings = [database := _finding("database", services.database)]
    findings.append(migrations := _finding("migrations", services.migrations, after=database))
    findings += [
        _finding("redis", services.redis),
        _finding("jobs", services.jobs, after=migrations),
        _finding("files", file_storage.works, after=migrations),
        _finding("mail", partial(services.mail_server, has_tables=migrations.state == "ok")),
        public := _finding("public address", address.reaches_us),
        _finding("streaming", address.streams, after=public),
        keys := _finding("stripe keys", partial(payments.keys, has_tables=migrations.state == "ok")),
        _finding("stripe webhook", partial(payments.webhook, has_tables=migrations.state == "ok"), after=keys),
        _finding("statements", services.statements, after=migrations),
    ]
    if migrations.state == "ok" and Invoice.objects.exists():
        findings.append(_finding("invoices", payments.invoices))
    if settings.PRODUCTION:
        findings.append(_finding("stripe mode", payments.mode, after=keys))
    every_pool = list(Pool.objects.order_by("name")) if migrations.state == "ok" else []
    of_pools = [_finding(f"pool {pool}", partial(pools.serves, pool)) for pool in every_pool]
    return findings + (of_pools or [_finding("pools", pools.none, after=migrations)])


def _finding(name: str, check: Callable[[], str], after: Finding | None = None) -> Finding:
    """Run one check, unless the one that it comes `after` did not pass."""
    if after and after.state != "ok":
        return Finding(name, "noted", f"Not checked: see “{after.name}”.")
    try:
        return Finding(name, "ok", check())
    except CheckNote as note:
        return Finding(name, "noted", str(note))
    except CheckFailed as fault:
        return Finding(name, "failed", " ".join(str(fault).split()), fault.remedy)
    except DatabaseError as error:
        remedy = "Check that the server is running, and DATABASE_URL or the data folder."
        return Finding(name, "failed", f"Cannot use the database: {' '.join(str(error).split())}", remedy)
