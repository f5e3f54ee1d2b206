"""Staff: a pool's drafter versions, and rolling them out."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import organisations
from draftline.accounts.permissions import user_of
from draftline.core.rest.fields import Shape, StrictShape, in_data, validated
from draftline.core.rest.staff import StaffOnly
from draftline.core.staff_actions import MAX_INTEGER
from draftline.fleet.drafters import progress, rollouts, versions
from draftline.fleet.drafters.models import DrafterVersion, Rollout
from draftline.fleet.models import Pool


class JudgementOut(Shape):
    speedup = serializers.FloatField(help_text="In tokens a second, over the drafter that it was judged against.")
    low = serializers.FloatField(help_text="The lower end of the speed-up's confidence interval.")
    high = serializers.FloatField()
    acceptance_length = serializers.FloatField()
    prompts = serializers.IntegerField()
    identical_outputs = serializers.FloatField(help_text="The share of greedy answers that it left unchanged.")
    against = serializers.IntegerField(allow_null=True, help_text="A version, or null for the workers' own drafter.")


class DrafterFile(Shape):
    name = serializers.CharField()
    size = serializers.IntegerField()
    sha256 = serializers.CharField()


class VersionOut(Shape):
    pool = serializers.CharField(source="pool.name")
    version = serializers.IntegerField(source="number")
    name = serializers.CharField(help_text="As receipts and /v1/models give it.")
    status = serializers.CharField(help_text=f"One of: {', '.join(DrafterVersion.Status.values)}.")
    judgement = JudgementOut(allow_null=True)
    private_to = serializers.CharField(source="private_to.slug", allow_null=True)
    hub_id = serializers.CharField()
    files = DrafterFile(source="checkpoint.files", many=True, allow_null=True)
    created_at = serializers.DateTimeField()


class RolloutOut(Shape):
    version = serializers.IntegerField(source="version.number", allow_null=True, help_text="null: the workers' own.")
    is_roll_back = serializers.BooleanField()
    state = serializers.CharField(help_text=f"One of: {', '.join(Rollout.State.values)}.")
    cause = serializers.CharField(help_text="Why it halted.")
    started_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)


class WorkerStepOut(Shape):
    url = serializers.CharField(source="worker.url")
    drafter = serializers.CharField(source="worker.drafter", allow_null=True)
    step = serializers.CharField(help_text=f"One of: {', '.join(progress.STEPS)}.")
    note = serializers.CharField()


class ProgressOut(Shape):
    pool = serializers.CharField(source="pool.name")
    current = serializers.IntegerField(source="current.number", allow_null=True, help_text="null: the workers' own.")
    rollout = RolloutOut(allow_null=True, help_text="The latest.")
    workers = WorkerStepOut(many=True)
    summary = serializers.CharField(source="in_words")


class NewVersion(StrictShape):
    hub_id = serializers.CharField(help_text="owner/name, or owner/name@COMMIT.")
    private_to = serializers.CharField(required=False, allow_null=True, help_text="The organisation it learnt from.")


class NewRollout(StrictShape):
    version = serializers.IntegerField(
        min_value=0,
        max_value=MAX_INTEGER,
    )
    unjudged = serializers.BooleanField(default=False, help_text="true lets an unjudged version through.")


class _OfPool(GenericAPIView[Pool]):
    permission_classes = [StaffOnly]
    serializer_class = ProgressOut
    queryset = Pool.objects.all()


class DraftersView(_OfPool):
    needs = {"GET": "drafters.view_drafterversion", "POST": "drafters.add_drafterversion"}

    @extend_schema(responses=VersionOut(many=True))
    def get(self, request: Request, pk: int) -> Response:
        """Staff: a pool's drafter versions, newest first."""
        page = self.paginate_queryset(versions.listed(self.get_object()))  # type: ignore[arg-type]
        return self.get_paginated_response(VersionOut(page, many=True).data)

    @extend_schema(request=NewVersion, responses={201: in_data(VersionOut)})
    def post(self, request: Request, pk: int) -> Response:
        """Staff: add an unjudged version from the Hub. A folder is added with `draftline admin add-drafter`."""
        pool, given = self.get_object(), validated(NewVersion, request.data)
        owner = organisations.find(given["private_to"]) if given.get("private_to") else None
        version = versions.add_from_hub(pool, given["hub_id"], user_of(request), private_to=owner)
        return Response({"data": VersionOut(version).data}, status.HTTP_201_CREATED)


class RollOutView(_OfPool):
    needs = {"GET": "drafters.view_rollout", "POST": "drafters.add_rollout"}

    @extend_schema(responses=in_data(ProgressOut))
    def get(self, request: Request, pk: int) -> Response:
        """Staff: the pool's current drafter, its latest roll-out, and where each worker stands."""
        return _shown(self.get_object(), status.HTTP_200_OK)

    @extend_schema(request=NewRollout, responses={202: in_data(ProgressOut)})
    def post(self, request: Request, pk: int) -> Response:
        """Staff: have the pool's workers take a version, one at a time."""
        pool, given = self.get_object(), validated(NewRollout, request.data)
        rollouts.roll_out(pool, versions.find(pool, given["version"]), user_of(request), unjudged=given["unjudged"])
        return _shown(pool)


class RollBackView(_OfPool):
    needs = {"POST": "drafters.add_rollout"}

    @extend_schema(request=None, responses={202: in_data(ProgressOut)})
    def post(self, request: Request, pk: int) -> Response:
        """Staff: go back to the drafter that served before."""
        pool = self.get_object()
        rollouts.roll_back(pool, user_of(request))
        return _shown(pool)


def _shown(pool: Pool, code: int = status.HTTP_202_ACCEPTED) -> Response:
    return Response({"data": ProgressOut(progress.of(pool)).data}, code)


urlpatterns = [
    path("api/v1/pools/<int:pk>/drafters", DraftersView.as_view()),
    path("api/v1/pools/<int:pk>/roll-out", RollOutView.as_view()),
    path("api/v1/pools/<int:pk>/roll-back", RollBackView.as_view()),
]
