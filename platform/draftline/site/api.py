"""Staff's routes for the site's own name, logo and legal pages, and its incidents."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts.permissions import user_of
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, perform, shape_of
from draftline.site import logo, profile
from draftline.site.incidents import POST_INCIDENT, RESOLVE_INCIDENT
from draftline.site.models import Incident, Policy, Profile
from draftline.site.policies import PUBLISH_POLICY
from draftline.site.profile import CHANGE_SITE


class PolicyOut(Shape):
    kind = serializers.CharField()
    text = serializers.CharField()
    version = serializers.IntegerField()
    published_at = serializers.DateTimeField()


class IncidentOut(Shape):
    id = serializers.IntegerField()
    message = serializers.CharField()
    started_at = serializers.DateTimeField()
    resolved_at = serializers.DateTimeField(allow_null=True)
    resolution = serializers.CharField()


@route("GET /api/v1/site", Staff("site.view_profile"), shows=shape_of(CHANGE_SITE))
def get_site(request: Request) -> Profile:
    """Staff: the site's name and its seller, and whether sign-ups are paused."""
    return profile.read()


@route("PATCH /api/v1/site", CHANGE_SITE, shows=shape_of(CHANGE_SITE))
def change_site(request: Request) -> Profile:
    """Staff: change the fields that are given, and keep the others."""
    perform(CHANGE_SITE, request)
    return profile.read()


@route("PUT /api/v1/site/logo", Staff("site.change_profile"), body={"image/png": OpenApiTypes.BINARY})
def set_logo(request: Request) -> None:
    """Staff: set the logo. The body is a PNG, JPEG, WebP or GIF image of up to 1 MiB."""
    logo.replace(request.body, user_of(request))


@route("DELETE /api/v1/site/logo", Staff("site.change_profile"))
def remove_logo(request: Request) -> None:
    """Staff: go back to the default logo."""
    logo.replace(None, user_of(request))


@route("GET /api/v1/policies", Staff("site.view_policy"), lists=PolicyOut)
def list_policies(request: Request) -> QuerySet[Policy]:
    """Staff: every version of the legal pages, newest first."""
    return Policy.objects.all()


@route("POST /api/v1/policies", PUBLISH_POLICY, shows=PolicyOut, status=201)
def publish_policy(request: Request) -> Any:
    """Staff: publish a new version, which sign-ups accept from now on."""
    return perform(PUBLISH_POLICY, request)


@route("GET /api/v1/incidents", Staff("site.view_incident"), lists=IncidentOut)
def list_incidents(request: Request) -> QuerySet[Incident]:
    """Staff: incidents, newest first."""
    return Incident.objects.all()


@route("POST /api/v1/incidents", POST_INCIDENT, shows=IncidentOut, status=201)
def post_incident(request: Request) -> Any:
    """Staff: put a banner on every page."""
    return perform(POST_INCIDENT, request)


@route("POST /api/v1/incidents/<int:pk>/resolve", RESOLVE_INCIDENT, shows=IncidentOut)
def resolve_incident(request: Request, pk: int) -> Incident:
    """Staff: take a banner down. The status page keeps it."""
    perform(RESOLVE_INCIDENT, request, incident := get_object_or_404(Incident, pk=pk))
    return incident
