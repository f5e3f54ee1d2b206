"""`draftline audit` and every sweep, on PostgreSQL, with 5,000 wallets and with 50,000.

python -m tests.benchmarks.audit            the command
python -m tests.benchmarks.audit --sweeps   every sweep, and then the command

Each sweep runs once with work due for every wallet, and again with nothing to do. Statements are typeset one at a time,
so their sweep gets two seconds, and is judged by each document's share. Mail is off, and no top-up is due, since each
of those is a call to another server. It exits with 1 if the audit fails or takes 15 s on 5,000 wallets, if anything
takes over twice as long for each wallet at the larger size, or if a sweep makes a statement for every ten wallets.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing

from tests.support import programs
from tests.support.commands import DRAFTLINE, embedded_environment
from tests.support.migrated import ROOT, migrated_database
from tests.support.stores import Postgres

MOST_AUDIT_SECONDS, MOST_GROWTH, WALLETS_A_STATEMENT = 15, 2, 10
NOISE_SECONDS = 0.25
COMMAND, DOCUMENT = "draftline audit", "issuing.sweep, a document"


def measure(wallets, with_sweeps):
    """Runs inside the installation. Prints the seconds and statements of each sweep, when due and when idle."""
    from draftline.core import startup

    startup.set_up_django()
    from django.db import connection
    from django.utils import timezone

    from draftline.outbox import notices
    from draftline.outbox.models import Notice
    from draftline.server import jobs
    from draftline.statements import issuing
    from draftline.statements.models import Issued
    from draftline.usage import audit_runs
    from draftline.usage.models import AuditRun
    from tests.support import many_wallets

    def timed(work):
        statements, started = [], time.perf_counter()
        with connection.execute_wrapper(lambda run, *each: statements.append(1) or run(*each)):
            work()
        return time.perf_counter() - started, len(statements)

    def analyse():  # as autovacuum would have
        connection.cursor().execute("ANALYZE")

    def name(job):
        return ".".join(jobs.name_of(job).split(".")[-2:])

    def audit():
        figures = timed(lambda: subprocess.run([*DRAFTLINE, "audit"], check=True, stdout=sys.stderr))
        assert AuditRun.objects.get().wallets == wallets  # so the jobs' own is not due
        return figures

    made = many_wallets.add(wallets, rolled_up=not with_sweeps)
    analyse()
    if not with_sweeps:
        print(json.dumps({"due": {COMMAND: audit()}}))
        return
    sweeps = [job for lane in jobs.lanes() for job in lane.schedule]
    late = [notices.send_due, issuing.sweep, audit_runs.run_if_due]
    due = {name(job): timed(job) for job in sweeps if job not in late}
    assert Notice.objects.count() == wallets * many_wallets.NOTICES_A_WALLET
    analyse()
    issuing.SWEEP_SECONDS = 2
    issuing.sweep()  # the first loads the fonts
    before, whole = Issued.objects.count(), timed(issuing.sweep)
    due[DOCUMENT] = [each / (Issued.objects.count() - before) for each in whole]
    due[name(notices.send_due)] = timed(notices.send_due)
    due[COMMAND] = audit()

    figures = {"month": made.month, "charges_nanos": 0, "closing_nanos": 0, "issued_at": timezone.now()}
    the_rest = (Issued(organisation_id=pk, number=str(pk), **figures) for pk in made.ids)
    Issued.objects.bulk_create(the_rest, batch_size=5000, ignore_conflicts=True)
    analyse()
    print(json.dumps({"due": due, "idle": {name(job): timed(job) for job in sweeps}}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wallets", type=int, nargs=2, default=[5000, 50_000])
    parser.add_argument("--sweeps", action="store_true")
    options = parser.parse_args()
    (few, many), results, problems = options.wallets, [], []
    with tempfile.TemporaryDirectory() as folder, closing(Postgres(programs.postgres_folder())) as postgres:
        for wallets in (few, many):
            # No sweep has cause to call Stripe. The key only puts theirs on the schedule.
            variables = {"DRAFTLINE_STRIPE_SECRET_KEY": "sk_test_1", "DRAFTLINE_STRIPE_WEBHOOK_SECRET": "whsec_1"}
            variables["DATABASE_URL"] = migrated_database(postgres)
            code = f"from tests.benchmarks.audit import measure; measure({wallets}, {options.sweeps})"
            command = [sys.executable, "-c", code]
            printed = subprocess.check_output(command, env=embedded_environment(folder) | variables, cwd=ROOT)
            results.append(json.loads(printed))
    for state in results[0]:
        print(f"\n{state + ': seconds, statements':36}{few:>16,}{many:>16,}")
        for name, (small, small_count) in results[0][state].items():
            large, large_count = results[1][state][name]
            print(f"{name:36}{small:9.2f}{small_count:7.0f}{large:9.2f}{large_count:7.0f}")
            if large > MOST_GROWTH * small * (1 if name == DOCUMENT else many / few) + NOISE_SECONDS:
                problems.append(f"{name}, {state}, grows faster than the wallets")
            if large_count - small_count > (0 if state == "idle" else (many - few) / WALLETS_A_STATEMENT):
                problems.append(f"{name}, {state}, makes statements for each wallet")
    if results[0]["due"][COMMAND][0] >= MOST_AUDIT_SECONDS:
        problems.append("the audit is too slow")
    raise SystemExit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
