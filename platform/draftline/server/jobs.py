"""The Celery app and its schedule.

Each task is an idempotent sweep over SQL, so a lost or repeated message is harmless.
"""

import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from celery import Celery, signals
from django.conf import settings

from draftline.batches import backlog, checking, ending, progress
from draftline.catalogue import announcements, price_history
from draftline.credit import alerts
from draftline.files import storing
from draftline.fleet.drafters import checkpoints, rollouts
from draftline.fleet.rent import hours
from draftline.fleet.workers import health_probes, joining
from draftline.invoices import monthly
from draftline.ops.doctor import services
from draftline.ops.pool_check import runs
from draftline.outbox import notices, verifications
from draftline.outbox.webhooks import deliveries, sending
from draftline.server import leases
from draftline.statements import issuing
from draftline.stored_responses import stores
from draftline.tuning import deletion, tuner
from draftline.usage import audit_runs, idempotency, retention, rollups, settling
from draftline_billing.payments import charging, stripe_api, sweep

ROUTINE_QUEUE, TUNING_QUEUE = "draftline", "tuning"
REDIS_TIMEOUT_SECONDS = 10

Job = Callable[[], object]


class JobLane(NamedTuple):
    """Jobs that share some of a process's threads, and so of its connections. They wait for no other lane's."""

    width: int  # how many run at once
    schedule: dict[Job, int]  # the seconds between each one's runs
    queue: str = ROUTINE_QUEUE
    # Its jobs are short, or claim each row themselves. They take no lease, so a second run can pass one that is stuck.
    may_overlap: bool = False


_LANES = [
    JobLane(1, {services.note_jobs_alive: 5}, may_overlap=True),
    JobLane(2, {notices.send_due: 15, verifications.send_due: 15}),
    JobLane(1, {sending.send_due: 2}),
    JobLane(1, {health_probes.probe_workers: 10}),
    JobLane(
        2,
        {
            rollups.roll_up: 10,
            settling.sweep: 30,
            hours.charge_due: 5,
            alerts.low_balances: 30,
            alerts.budget_use: 30,
            rollouts.advance_all: 30,
            price_history.apply_all_due: 60,
            announcements.sweep: 60,
            joining.forget_silent: 60,
            deletion.sweep: 60,
            stores.delete_expired: 60,
            alerts.expiring_grants: 600,
            idempotency.delete_expired: 600,
            checkpoints.delete_abandoned: 3600,
            deliveries.delete_old: 3600,
        },
    ),
    JobLane(1, {progress.update_all: 3, backlog.report: 3}),
    JobLane(3, {checking.check_all: 2, ending.end_all: 2, storing.delete_expired: 60}),
    # Each of these can take many minutes.
    JobLane(
        3,
        {
            runs.run_next: 5,
            audit_runs.run_if_due: 10,
            issuing.sweep: 60,
            monthly.sweep: 10,
            retention.delete_old_usage: 600,
        },
    ),
    JobLane(2, {tuner.run_next: 3}, TUNING_QUEUE, may_overlap=True),
]
_STRIPE_LANES = [
    JobLane(2, {charging.top_up_due_wallets: 1}, may_overlap=True),
    JobLane(1, {alerts.payment_news: 1}, may_overlap=True),
    JobLane(1, {sweep.check_what_is_due: 15, sweep.find_reversals: 60}),
]


def lanes() -> list[JobLane]:
    return _LANES + _STRIPE_LANES if stripe_api.is_on() else _LANES


def name_of(job: Job) -> str:
    return f"{job.__module__}.{job.__name__}"


def build(scheduled: Collection[str] = (ROUTINE_QUEUE,)) -> Celery:
    """The Celery app. It sends the periodic tasks of the queues in `scheduled`."""
    app, beat_schedule, routes, threads = Celery("draftline"), {}, {}, 1
    for lane in lanes():
        room = threading.Semaphore(lane.width)
        for job, seconds in lane.schedule.items():
            name, copies = name_of(job), lane.width if lane.may_overlap else 1
            work = job if lane.may_overlap else partial(leases.run_alone, name, job)
            app.task(name=name, shared=False)(_task(work, threading.Semaphore(copies), room))
            routes[name], threads = {"queue": lane.queue}, threads + copies
            if lane.queue in scheduled:
                # A message that waited longer than its period is dropped, as the next one does the same work.
                beat_schedule[name] = {"task": name, "schedule": seconds, "options": {"expires": seconds}}
    app.conf.update(
        **_broker(),
        beat_schedule=beat_schedule,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_default_queue=ROUTINE_QUEUE,
        task_routes=routes,
        task_ignore_result=True,
        worker_concurrency=threads,  # a thread for every job that can be running or waiting, and one to drop the rest
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    signals.worker_shutting_down.connect(_stop_sending)
    return app


def _stop_sending(**_: object) -> None:
    """Celery waits for its running jobs before it stops, and this one goes on while it has work."""
    sending.stopping.set()


def _task(work: Job, copies: threading.Semaphore, room: threading.Semaphore) -> Job:
    def task() -> None:
        if copies.acquire(blocking=False):
            try:
                with room:
                    work()
            finally:
                copies.release()

    return task


def _broker() -> dict[str, Any]:
    if settings.REDIS_URL:
        timeouts = {"socket_timeout": REDIS_TIMEOUT_SECONDS, "socket_connect_timeout": REDIS_TIMEOUT_SECONDS}
        # Left to itself, Celery checks no certificate. TLS options in the URL replace these, and then it does.
        tls = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
        return {
            "broker_url": settings.REDIS_URL,
            "broker_use_ssl": tls if urlsplit(settings.REDIS_URL).scheme == "rediss" else False,
            "broker_transport_options": {**timeouts, "socket_keepalive": True},
        }
    folder = settings.DATA_DIR / "broker"
    (folder / "messages").mkdir(parents=True, exist_ok=True)
    for message in (folder / "messages").iterdir():
        message.unlink(missing_ok=True)  # an earlier run's are overdue
    messages = str(folder / "messages")
    options = {"data_folder_in": messages, "data_folder_out": messages, "control_folder": str(folder / "control")}
    return {"broker_transport": "draftline.server.folder_broker:Transport", "broker_transport_options": options}
