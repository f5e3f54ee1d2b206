"""Staff's routes for a pool's drafter versions, and rolling them out."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts.permissions import user_of
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, StrictShape, perform, validated
from draftline.core.staff_actions import MAX_INTEGER
from draftline.fleet.drafters import progress, rollouts, versions
from draftline.fleet.drafters.models import DrafterVersion, Rollout
from draftline.fleet.drafters.versions import ADD_FROM_HUB
from draftline.fleet.models import Pool

_ROLLS_OUT = Staff(rollouts.PERMISSION)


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
    summary = serializers.CharField()


class NewRollout(StrictShape):
    version = serializers.IntegerField(min_value=0, max_value=MAX_INTEGER)
    unjudged = serializers.BooleanField(default=False, help_text="true lets an unjudged version through.")


@route("GET /api/v1/pools/<int:pk>/drafters", Staff("drafters.view_drafterversion"), lists=VersionOut)
def list_versions(request: Request, pk: int) -> QuerySet[DrafterVersion]:
    """Staff: a pool's drafter versions, newest first."""
    return versions.listed(get_object_or_404(Pool, pk=pk))


@route("POST /api/v1/pools/<int:pk>/drafters", ADD_FROM_HUB, shows=VersionOut, status=201)
def add_version(request: Request, pk: int) -> Any:
    """Staff: add an unjudged version from the Hub. A folder is added with `draftline admin add-drafter`."""
    return perform(ADD_FROM_HUB, request, get_object_or_404(Pool, pk=pk))


@route("GET /api/v1/pools/<int:pk>/roll-out", Staff("drafters.view_rollout"), shows=ProgressOut)
def get_progress(request: Request, pk: int) -> progress.RolloutProgress:
    """Staff: the pool's current drafter, its latest roll-out, and where each worker stands."""
    return progress.of(get_object_or_404(Pool, pk=pk))


@route("POST /api/v1/pools/<int:pk>/roll-out", _ROLLS_OUT, body=NewRollout, shows=ProgressOut, status=202)
def roll_out(request: Request, pk: int) -> progress.RolloutProgress:
    """Staff: have the pool's workers take a version, one at a time."""
    pool, given = get_object_or_404(Pool, pk=pk), validated(NewRollout, request.data)
    rollouts.roll_out(pool, versions.find(pool, given["version"]), user_of(request), unjudged=given["unjudged"])
    return progress.of(pool)


@route("POST /api/v1/pools/<int:pk>/roll-back", _ROLLS_OUT, shows=ProgressOut, status=202)
def roll_back(request: Request, pk: int) -> progress.RolloutProgress:
    """Staff: go back to the drafter that served before."""
    rollouts.roll_back(pool := get_object_or_404(Pool, pk=pk), user_of(request))
    return progress.of(pool)
