"""`draftline migrate`, `audit` and `doctor`."""

from contextlib import suppress
from dataclasses import asdict

import typer
from django.db import DatabaseError
from django.utils import timezone

from draftline.core import environment, startup
from draftline.core.commands import DataDir, Json, report
from draftline.core.data_dir import sqlite_path
from draftline.core.errors import DraftlineError


def audit(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Check that the books balance, on a live system too. Exits 0 only if they do."""
    # Auditing a database that a mistyped folder had just created would always pass.
    if not environment.text("DATABASE_URL") and not sqlite_path().exists():
        raise DraftlineError(f"There is no database at {sqlite_path()}. Check --data-dir, or set DATABASE_URL.")
    startup.open_database()

    from draftline.usage.audit import check_books
    from draftline.usage.audit_runs import record

    started_at, findings = timezone.now(), check_books()
    with suppress(DatabaseError):  # it may be auditing a copy that cannot be written to
        record(findings, started_at)
    verdict = "The books do not balance." if findings.faults else f"The books balance. Wallets: {findings.wallets:,}."
    report(as_json, {"ok": not findings.faults, **asdict(findings)}, "\n".join([*findings.faults, verdict]))
    if findings.faults:
        raise typer.Exit(1)


def doctor(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Check a deployment, and name each remedy. Run it with the gateway's settings. Exits 1 if a check fails."""
    startup.borrow_worker_key()
    startup.set_up_django()
    from draftline.ops.doctor import checklist

    findings, lines = checklist.run(), []
    width, failed = max(len(each.name) for each in findings), sum(each.state == "failed" for each in findings)
    for each in findings:
        lines.append(f"{each.state.upper() if each.remedy else each.state:6}  {each.name:{width}}  {each.found}")
        if each.remedy:
            lines.append(f"{'':{width + 8}}  {each.remedy}")
    lines.append(f"\n{failed} of {len(findings)} checks failed." if failed else "\nNo check failed.")
    report(as_json, {"ok": not failed, "checks": list(map(asdict, findings))}, "\n".join(lines))
    if failed:
        raise typer.Exit(1)


def migrate(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Create the database, or bring it up to date."""
    startup.set_up_django()
    applied = startup.migrate()
    report(
        as_json, {"applied": applied}, f"Applied {applied} migrations." if applied else "The database is up to date."
    )
