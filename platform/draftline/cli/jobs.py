from typing import Annotated

import typer

from draftline.cli.options import DataDir

THREADS = 4  # so that a long sweep holds up no top-up


def jobs(
    schedule: Annotated[
        bool, typer.Option(help="Also send the periodic tasks. One process that does is enough.")
    ] = True,
    data_dir: DataDir = None,
) -> None:
    """Run the background jobs: roll-ups, expiry, retention, mail and top-ups."""
    import threading
    import warnings

    from celery.beat import Scheduler, Service
    from celery.exceptions import SecurityWarning

    from draftline import startup
    from draftline.jobs import build

    startup.open_database()
    # Celery's warning to root is about pickled messages, and ours are JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    app = build()
    if schedule:
        beat = Service(app, max_interval=1, scheduler_cls=Scheduler)  # in memory: it has nothing worth keeping
        # A thread, unlike Celery's own child process, needs no memory of its own and cannot be orphaned.
        threading.Thread(target=beat.start, name="schedule", daemon=True).start()
    app.Worker(
        pool_cls="threads",
        concurrency=THREADS,
        quiet=True,
        loglevel="WARNING",
        without_mingle=True,
        without_gossip=True,
    ).start()
