"""`draftline jobs` on a schedule 100 times as fast. Each job notes its start, and those that are named never end."""

import os
import sys
import threading
from functools import wraps
from pathlib import Path

from draftline.core import startup

if __name__ == "__main__":
    log, *stuck = sys.argv[1:]
    startup.set_up_django()
    from draftline.cli import jobs as command
    from draftline.server import jobs, leases

    def stand_in(job):
        @wraps(job)
        def note():
            with Path(log).open("a") as file:
                print(os.getpid(), jobs.name_of(job), file=file)
            if jobs.name_of(job).endswith(tuple(stuck)):
                threading.Event().wait()

        return note

    for lane in jobs.lanes():
        hurried = {stand_in(job): max(0.5, seconds / 100) for job, seconds in lane.schedule.items()}
        lane.schedule.clear()
        lane.schedule.update(hurried)
    build, leases.LEASE_SECONDS = jobs.build, 4

    def patient(scheduled):
        app = build(scheduled)
        for entry in app.conf.beat_schedule.values():
            entry["options"]["expires"] = 3  # the broker in a folder is read once a second
        return app

    jobs.build = patient
    command.jobs()
