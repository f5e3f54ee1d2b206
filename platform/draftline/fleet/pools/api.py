"""Staff: pools, and their join tokens."""

from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_field, inline_serializer
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import user_of
from draftline.core import links
from draftline.core.errors import DraftlineError
from draftline.core.rest.fields import Shape, StrictShape, in_data, validated
from draftline.core.rest.staff import StaffOnly, perform, shape_of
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
    running = serializers.IntegerField()
    queued = serializers.IntegerField()
    workers = inline_serializer("WorkerCounts", {name: serializers.IntegerField() for name in load.STATUSES})
    wanted_workers = serializers.IntegerField()
    settings = shape_of(POOL_SETTINGS)(source="pool")

    @extend_schema_field(bool)
    def get_has_join_token(self, now: overview.PoolNow) -> bool:
        return now.pool.join_token_hash is not None

    def get_has_worker_key(self, now: overview.PoolNow) -> bool:
        return bool(now.pool.sealed_key)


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


class _Pools(GenericAPIView[Pool]):
    permission_classes = [StaffOnly]
    serializer_class = PoolOut
    queryset = overview.pools()


class PoolsView(_Pools):
    needs = {"GET": "fleet.view_pool", "POST": ADD_POOL.permission}

    @extend_schema(responses=PoolOut(many=True))
    def get(self, request: Request) -> Response:
        """Staff: every pool with its present load, newest first."""
        page = self.paginate_queryset(self.get_queryset()) or []
        return self.get_paginated_response(PoolOut(overview.of_pools(page), many=True).data)

    @extend_schema(request=shape_of(ADD_POOL), responses={201: in_data(PoolOut)})
    def post(self, request: Request) -> Response:
        """Staff: add a pool. Workers can join it once it has a token."""
        return _shown(perform(ADD_POOL, request), status.HTTP_201_CREATED)


class PoolView(_Pools):
    # The catalogue adds DELETE and has the route, since removing a pool changes who sees its models.
    needs = {"GET": "fleet.view_pool", "PATCH": CHANGE_POOL.permission}

    @extend_schema(responses=in_data(PoolOut))
    def get(self, request: Request, pk: int) -> Response:
        return _shown(self.get_object())

    @extend_schema(request=shape_of(CHANGE_POOL), responses=in_data(PoolOut))
    def patch(self, request: Request, pk: int) -> Response:
        """Staff: change the settings that are given, and keep the others."""
        perform(CHANGE_POOL, request, pool := self.get_object())
        return _shown(pool)


class TokenView(_Pools):
    needs = {"POST": "fleet.change_pool"}

    @extend_schema(request=None, responses={201: in_data(JoinToken)})
    def post(self, request: Request, pk: int) -> Response:
        """Staff: make the pool a new join token. The old one stops working."""
        token = join_tokens.rotate(self.get_object(), user_of(request))
        made = {"token": token, "command": join_tokens.join_command(links.site(request), token)}
        return Response({"data": made}, status.HTTP_201_CREATED, headers={"cache-control": "no-store"})


class WorkerKeyView(_Pools):
    needs = dict.fromkeys(["POST", "PUT", "DELETE"], "fleet.change_pool")

    @extend_schema(request=None, responses={201: in_data(MadeWorkerKey)})
    def post(self, request: Request, pk: int) -> Response:
        """Staff: make the pool a new worker key. Each worker is called with its former key until it takes this."""
        pool = self.get_object()
        if request.data:  # or a key that was meant for PUT would be replaced by one that no server knows
            raise DraftlineError("POST makes a key, and takes no fields. To give one, use PUT.")
        made = {"key": worker_keys.generate(pool, user_of(request))}
        return Response({"data": made}, status.HTTP_201_CREATED, headers={"cache-control": "no-store"})

    @extend_schema(request=GivenWorkerKey, responses=in_data(PoolOut))
    def put(self, request: Request, pk: int) -> Response:
        """Staff: give the pool a worker key, such as another company's."""
        worker_keys.give(pool := self.get_object(), user_of(request), **validated(GivenWorkerKey, request.data))
        return _shown(pool)

    @extend_schema(parameters=[DefaultWorkerKey], responses={204: None})
    def delete(self, request: Request, pk: int) -> Response:
        """Staff: go back to DRAFTLINE_WORKER_API_KEY."""
        pool = self.get_object()
        worker_keys.use_default(pool, user_of(request), **validated(DefaultWorkerKey, request.query_params))
        return Response(status=status.HTTP_204_NO_CONTENT)


def _shown(pool: Pool, code: int = status.HTTP_200_OK) -> Response:
    return Response({"data": PoolOut(overview.of_pools([pool])[0]).data}, code)


urlpatterns = [
    path("api/v1/pools", PoolsView.as_view()),
    path("api/v1/pools/<int:pk>/token", TokenView.as_view()),
    path("api/v1/pools/<int:pk>/worker-key", WorkerKeyView.as_view()),
]
