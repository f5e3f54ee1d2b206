"""Finding pools and workers."""

from collections.abc import Collection

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet

from draftline.core.errors import DraftlineError, not_found
from draftline.core.rows import check_fields
from draftline.fleet.addresses import normalise_address
from draftline.fleet.models import Pool, Worker

SERVING = (Worker.State.READY, Worker.State.RESTARTING)


def live_workers(states: Collection[str] = (Worker.State.READY,)) -> QuerySet[Worker]:
    """The workers that this gateway may use. An embedded one counts only if it was started with this gateway."""
    return Worker.objects.filter(
        Q(embedded=False) | Q(url__in=settings.EMBEDDED_WORKER_URLS), enabled=True, state__in=states
    )


def clean_address(typed: str) -> str:
    try:
        return normalise_address(typed)
    except ValidationError as error:
        raise DraftlineError(error.messages[0], param="url") from None


def find_pool(name: str) -> Pool:
    check_fields(Pool(name=name))
    if pool := Pool.objects.filter(name=name).first():
        return pool
    known = ", ".join(Pool.objects.order_by("name").values_list("name", flat=True)[:20]) or "none yet"
    raise not_found(f"There is no pool {name}. The pools are: {known}.")


def find_worker(address: str) -> Worker:
    url = clean_address(address)
    if worker := Worker.objects.select_related("pool").filter(url=url).first():
        return worker
    raise not_found(f"There is no worker at {url}. list-workers shows them.")
