from typing import Annotated

import typer

from draftline.cli.options import DataDir


def jobs(
    schedule: Annotated[
        bool, typer.Option(help="Also send the periodic tasks. One process that does is enough.")
    ] = True,
    data_dir: DataDir = None,
) -> None:
    """Run the background jobs: usage roll-ups, and the sweep for expired credit."""
    import os

    from celery.beat import EmbeddedService

    from draftline import startup

    startup.open_database()
    from draftline.jobs import build

    os.environ["C_FORCE_ROOT"] = "1"  # Celery's objection to root is about pickled messages, and ours are JSON
    app = build()
    if schedule:
        # A thread, unlike Celery's own child process, needs no memory of its own and cannot be orphaned.
        EmbeddedService(app, thread=True).start()
    app.Worker(pool_cls="solo", quiet=True, loglevel="WARNING", without_mingle=True, without_gossip=True).start()
