"""The time and memory to issue the statement of a month with a million requests, on PostgreSQL.

python -m tests.benchmarks.statement

Each is issued by a new process, whose start counts. First the jobs have kept up; then they have not run all month.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.benchmarks import history
from tests.support import programs
from tests.support.cluster import Cluster
from tests.support.past import LAST_MONTH, THIS_MONTH
from tests.support.stores import Postgres, Redis

MOST_SECONDS, MOST_MB = 10, 300
STATES = {
    "jobs kept up": "SELECT 1",
    "jobs never ran": """UPDATE usage_receipt SET rolled_up = false;
        DELETE FROM usage_monthlycharge; ANALYZE""",
}
ISSUE = """
import datetime, json, pathlib, resource
from django.db import transaction
from draftline.accounts.models import Organisation
from draftline.statements import issuing
with transaction.atomic():
    issued = issuing.issue(Organisation.objects.get(), datetime.date.fromisoformat("{month:%Y-%m-%d}"))
    transaction.set_rollback(True)  # so that it can be issued again
pathlib.Path({pdf!r}).write_bytes(issued.pdf)
peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6
print(json.dumps([peak_mb, issued.charges_nanos, bytes(issued.csv).decode()]))"""


def measure(cluster, pdf):
    started = time.perf_counter()
    peak_mb, charges_nanos, csv = json.loads(cluster.python(ISSUE.format(month=LAST_MONTH, pdf=str(pdf))))
    seconds = round(time.perf_counter() - started, 2)
    assert [(charges_nanos,)] == cluster.sql("SELECT sum(cost_nanos) FROM usage_receipt")
    assert "records had been deleted" not in csv  # the line for whatever the others leave unexplained
    return {"seconds": seconds, "peak_mb": peak_mb}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--pdf", type=Path, help="where to keep the PDF")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(closing(Postgres(programs.postgres_folder())))
        redis = stack.enter_context(closing(Redis(programs.redis_server())))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        cluster = stack.enter_context(closing(Cluster(folder, postgres, redis)))
        cluster.python(history.SET_UP)
        history.fill(cluster, options.requests, 27, f"timestamptz '{THIS_MONTH}' - interval '1 hour'")
        report = {}
        for state, change in STATES.items():
            cluster.sql(change)
            cluster.sql("CHECKPOINT")
            report[state] = measure(cluster, options.pdf or Path(folder, "statement.pdf"))
    print(json.dumps(report))
    sys.exit(any(each["seconds"] >= MOST_SECONDS or each["peak_mb"] >= MOST_MB for each in report.values()))
