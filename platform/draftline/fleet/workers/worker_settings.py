"""Staff's limit on a worker and their drain of it, kept for when it starts again."""

from typing import Any

from draftline.fleet.models import Worker, WorkerSettings


def keep(worker: Worker, **values: Any) -> None:
    """The caller holds the worker's lock."""
    kept, _ = WorkerSettings.objects.get_or_create(**_key(worker))
    kept.values |= values
    kept.save(update_fields=["values"])


def restore(worker: Worker) -> None:
    """Put the kept settings on a new record, which the caller then saves."""
    if kept := WorkerSettings.objects.filter(**_key(worker)).first():
        vars(worker).update(kept.values)


def end_drain(worker: Worker) -> None:
    """For a worker that has gone. One that joined was drained so as to be stopped; that of `up` stays drained."""
    if not (worker.enabled or worker.embedded):
        keep(worker, enabled=True)


def forget(worker: Worker) -> None:
    WorkerSettings.objects.filter(**_key(worker)).delete()


def _key(worker: Worker) -> dict[str, Any]:
    return {"pool_id": worker.pool_id, "url": "" if worker.embedded else worker.url}
