"""Staff's routes for pools. Removing one changes who sees its models, so that route is the catalogue's."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts.permissions import user_of
from draftline.core import links
from draftline.core.errors import DraftlineError
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, StrictShape, perform, shape_of, validated
from draftline.fleet import load, overview
from draftline.fleet.models import Pool
from draftline.fleet.pools import join_tokens, worker_keys
from draftline.fleet.pools.pools import ADD_POOL, CHANGE_POOL, POOL_SETTINGS


class PoolFilter(Shape):
    pool = serializers.CharField(required=False, help_text="Its name.")


class PoolOut(Shape):
    id = serializers.IntegerField(source="pool.pk")
    name = serializers.CharField(source="pool.name")
    models = serializers.ListField(child=serializers.CharField())
    has_join_token = serializers.SerializerMethodField()
    has_worker_key = serializers.SerializerMethodField(help_text="false: it has the fleet's.")
    running = serializers.IntegerField(help_text="Live requests.")
    queued = serializers.IntegerField()
    spare = serializers.IntegerField(help_text="Batch lines and flex requests that are running.")
    backlog = serializers.IntegerField(help_text="The slots that batches need to meet their deadlines.")
    workers = inline_serializer(
        "WorkerCounts", {name: serializers.IntegerField() for name in load.STATUSES}, source="counts"
    )
    wanted_workers = serializers.IntegerField()
    settings = shape_of(POOL_SETTINGS)(source="pool")

    def get_has_join_token(self, shown: overview.PoolOverview) -> bool:
        return shown.pool.join_token_hash is not None

    def get_has_worker_key(self, shown: overview.PoolOverview) -> bool:
        return bool(shown.pool.sealed_key)


class GivenWorkerKey(StrictShape):
    key = serializers.CharField(write_only=True)


class MadeWorkerKey(Shape):
    key = serializers.CharField(help_text="It is shown this once.")


class DefaultWorkerKey(StrictShape):
    trust_workers = serializers.BooleanField(
        default=False, help_text="Its workers that were added by address may be sent the fleet's key."
    )


class JoinToken(Shape):
    token = serializers.CharField(help_text="It is shown this once.")
    command = serializers.CharField(help_text="Starts a worker that joins with it.")


@route("GET /api/v1/pools", Staff("fleet.view_pool"), lists=PoolOut, each_page=overview.of_pools)
def list_pools(request: Request) -> QuerySet[Pool]:
    """Staff: every pool with its present load, newest first."""
    return overview.pools()


@route("POST /api/v1/pools", ADD_POOL, shows=PoolOut, status=201)
def add_pool(request: Request) -> Any:
    """Staff: add a pool. Workers can join it once it has a token."""
    return get_pool(request, perform(ADD_POOL, request).pk)


@route("GET /api/v1/pools/<int:pk>", Staff("fleet.view_pool"), shows=PoolOut)
def get_pool(request: Request, pk: int) -> overview.PoolOverview:
    """Staff: one pool with its present load."""
    return overview.of_pools([get_object_or_404(overview.pools(), pk=pk)])[0]


@route("PATCH /api/v1/pools/<int:pk>", CHANGE_POOL, shows=PoolOut)
def change_pool(request: Request, pk: int) -> Any:
    """Staff: change the settings that are given, and keep the others."""
    perform(CHANGE_POOL, request, get_object_or_404(Pool, pk=pk))
    return get_pool(request, pk)


@route("POST /api/v1/pools/<int:pk>/token", Staff("fleet.change_pool"), shows=JoinToken, status=201)
def rotate_token(request: Request, pk: int) -> dict[str, str]:
    """Staff: make the pool a new join token. The old one stops working."""
    token = join_tokens.rotate(get_object_or_404(Pool, pk=pk), user_of(request))
    return {"token": token, "command": join_tokens.join_command(links.site(request), token)}


@route("POST /api/v1/pools/<int:pk>/worker-key", Staff("fleet.change_pool"), shows=MadeWorkerKey, status=201)
def generate_key(request: Request, pk: int) -> dict[str, str]:
    """Staff: make the pool a new worker key. Each worker is called with its former key until it takes this."""
    pool = get_object_or_404(Pool, pk=pk)
    if request.data:  # or a key that was meant for PUT would be replaced by one that no server knows
        raise DraftlineError("POST makes a key, and takes no fields. To give one, use PUT.")
    return {"key": worker_keys.generate(pool, user_of(request))}


@route("PUT /api/v1/pools/<int:pk>/worker-key", Staff("fleet.change_pool"), body=GivenWorkerKey, shows=PoolOut)
def give_key(request: Request, pk: int) -> Any:
    """Staff: give the pool a worker key, such as another company's."""
    worker_keys.give(get_object_or_404(Pool, pk=pk), user_of(request), **validated(GivenWorkerKey, request.data))
    return get_pool(request, pk)


@route("DELETE /api/v1/pools/<int:pk>/worker-key", Staff("fleet.change_pool"), query=DefaultWorkerKey)
def use_default_key(request: Request, pk: int) -> None:
    """Staff: go back to DRAFTLINE_WORKER_API_KEY."""
    pool = get_object_or_404(Pool, pk=pk)
    worker_keys.use_default(pool, user_of(request), **validated(DefaultWorkerKey, request.query_params))
