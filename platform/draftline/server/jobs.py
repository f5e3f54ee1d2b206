"""Celery. Every task is an idempotent sweep over SQL, so a lost or repeated message does no harm."""

from collections.abc import Collection
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from django.apps import apps
from django.conf import settings

ROUTINE_QUEUE, TUNING_QUEUE = "draftline", "tuning"
REDIS_TIMEOUT_SECONDS = 10
_QUEUE_OF = {"draftline.traffic.tasks.tune_drafters": TUNING_QUEUE}


def build(scheduled: Collection[str] = (ROUTINE_QUEUE,)) -> Celery:
    """`scheduled` are the queues whose periodic tasks it is to send. Django must be set up first."""
    app = Celery("draftline")
    app.conf.update(
        **_broker(),
        # A message that waited longer than its period is dropped, as the next one does the same work.
        beat_schedule={
            task: {"task": task, "schedule": seconds, "options": {"expires": seconds}}
            for task, seconds in _schedule().items()
            if _QUEUE_OF.get(task, ROUTINE_QUEUE) in scheduled
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_default_queue=ROUTINE_QUEUE,
        task_routes={task: {"queue": queue} for task, queue in _QUEUE_OF.items()},
        task_ignore_result=True,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    return app


def _schedule() -> dict[str, float]:
    """Each app's `tasks.py` says in `SCHEDULE_SECONDS` how often each of its tasks runs."""
    names = [f"{app.name}.tasks" for app in apps.get_app_configs() if app.name.startswith("draftline")]
    modules = [import_module(name) for name in names if find_spec(name)]
    return {task.name: seconds for module in modules for task, seconds in module.SCHEDULE_SECONDS.items()}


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
