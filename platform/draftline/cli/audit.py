from contextlib import suppress
from dataclasses import asdict

import typer

from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.core.errors import DraftlineError


def audit(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Check that the books balance, on a live system too. Exits 0 only if they do."""
    from draftline.core import environment, startup
    from draftline.core.data_dir import sqlite_path

    # Auditing a database that a mistyped folder had just created would always pass.
    if not environment.text("DATABASE_URL") and not sqlite_path().exists():
        raise DraftlineError(f"There is no database at {sqlite_path()}. Check --data-dir, or set DATABASE_URL.")
    startup.open_database()
    from django.db import DatabaseError
    from django.utils import timezone

    from draftline.usage import audit_runs
    from draftline.usage.audit import run

    started_at, findings = timezone.now(), run()
    with suppress(DatabaseError):  # it may be auditing a copy that cannot be written to
        audit_runs.record(findings, started_at)
    verdict = "The books do not balance." if findings.faults else f"The books balance. Wallets: {findings.wallets:,}."
    report(as_json, {"ok": not findings.faults, **asdict(findings)}, "\n".join([*findings.faults, verdict]))
    if findings.faults:
        raise typer.Exit(1)
