"""`draftline jobs`: Celery's worker and its schedule, in one process."""

import os
import threading
import warnings
from enum import StrEnum
from typing import Annotated

import typer

from draftline.core import startup
from draftline.core.commands import DataDir

NICENESS = 5  # many jobs come due at once, and on a shared machine they would hold up the gateway's requests


class Queue(StrEnum):
    ROUTINE = "routine"
    TUNING = "tuning"


def jobs(
    schedule: Annotated[
        bool, typer.Option(help="Also send the periodic tasks. One process that does is enough.")
    ] = True,
    queue: Annotated[
        list[Queue] | None,
        typer.Option(help="Which jobs to take. Repeat it for both. Tuning needs torch.", show_default="routine"),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Run the background jobs: roll-ups, expiry, retention, mail and top-ups. Or tune drafters."""
    from celery.beat import Scheduler, Service
    from celery.exceptions import SecurityWarning

    os.nice(NICENESS)
    startup.open_database()
    from draftline.server.jobs import ROUTINE_QUEUE, TUNING_QUEUE, build

    # Celery's warning to root is about pickled messages, and ours are JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    queues = {TUNING_QUEUE if each == Queue.TUNING else ROUTINE_QUEUE for each in queue or [Queue.ROUTINE]}
    # Whoever takes tuning jobs also looks for them, so that no messages pile up where nobody does.
    app = build(scheduled := queues if schedule else queues - {ROUTINE_QUEUE})
    if scheduled:
        beat = Service(app, max_interval=1, scheduler_cls=Scheduler)  # in memory: it has nothing worth keeping
        # A thread, unlike Celery's own child process, needs no memory of its own and cannot be orphaned.
        threading.Thread(target=beat.start, name="schedule", daemon=True).start()
    app.Worker(
        pool_cls="threads",
        queues=sorted(queues),
        quiet=True,
        loglevel="WARNING",
        without_mingle=True,
        without_gossip=True,
    ).start()
