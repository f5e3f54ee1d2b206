"""Staff: the site's own name, logo and legal pages, and its incidents."""

from django.shortcuts import get_object_or_404
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts.permissions import user_of
from draftline.core.rest.fields import Shape, in_data
from draftline.core.rest.staff import StaffOnly, perform, shape_of
from draftline.site import logo, profile
from draftline.site.incidents import POST_INCIDENT, RESOLVE_INCIDENT
from draftline.site.models import Incident, Policy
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


class SiteView(APIView):
    permission_classes = [StaffOnly]
    needs = {"GET": "site.view_profile", "PATCH": CHANGE_SITE.permission}

    @extend_schema(responses=in_data(shape_of(CHANGE_SITE)))
    def get(self, request: Request) -> Response:
        """Staff: the site's name and its seller, and whether sign-ups are paused."""
        return Response({"data": shape_of(CHANGE_SITE)(profile.read()).data})

    @extend_schema(request=shape_of(CHANGE_SITE), responses=in_data(shape_of(CHANGE_SITE)))
    def patch(self, request: Request) -> Response:
        """Staff: change the fields that are given, and keep the others."""
        perform(CHANGE_SITE, request)
        return self.get(request)


class LogoView(APIView):
    permission_classes = [StaffOnly]
    needs = dict.fromkeys(["PUT", "DELETE"], "site.change_profile")

    @extend_schema(request={"image/png": OpenApiTypes.BINARY}, responses={204: None})
    def put(self, request: Request) -> Response:
        """Staff: set the logo. The body is a PNG, JPEG, WebP or GIF image of up to 1 MiB."""
        logo.replace(request.body, user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses={204: None})
    def delete(self, request: Request) -> Response:
        """Staff: go back to the default logo."""
        logo.replace(None, user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


class PoliciesView(ListAPIView[Policy]):
    """Staff: every version of the legal pages, newest first."""

    permission_classes = [StaffOnly]
    needs = {"GET": "site.view_policy", "POST": PUBLISH_POLICY.permission}
    serializer_class = PolicyOut
    queryset = Policy.objects.all()

    @extend_schema(request=shape_of(PUBLISH_POLICY), responses={201: in_data(PolicyOut)})
    def post(self, request: Request) -> Response:
        """Staff: publish a new version, which sign-ups accept from now on."""
        policy = perform(PUBLISH_POLICY, request)
        return Response({"data": PolicyOut(policy).data}, status.HTTP_201_CREATED)


class IncidentsView(ListAPIView[Incident]):
    """Staff: incidents, newest first."""

    permission_classes = [StaffOnly]
    needs = {"GET": "site.view_incident", "POST": POST_INCIDENT.permission}
    serializer_class = IncidentOut
    queryset = Incident.objects.all()

    @extend_schema(request=shape_of(POST_INCIDENT), responses={201: in_data(IncidentOut)})
    def post(self, request: Request) -> Response:
        """Staff: put a banner on every page."""
        incident = perform(POST_INCIDENT, request)
        return Response({"data": IncidentOut(incident).data}, status.HTTP_201_CREATED)


class ResolveView(APIView):
    permission_classes = [StaffOnly]
    needs = {"POST": RESOLVE_INCIDENT.permission}

    @extend_schema(request=shape_of(RESOLVE_INCIDENT), responses=in_data(IncidentOut))
    def post(self, request: Request, pk: int) -> Response:
        """Staff: take a banner down. The status page keeps it."""
        incident = get_object_or_404(Incident, pk=pk)
        perform(RESOLVE_INCIDENT, request, incident)
        return Response({"data": IncidentOut(incident).data})


urlpatterns = [
    path("api/v1/site", SiteView.as_view()),
    path("api/v1/site/logo", LogoView.as_view()),
    path("api/v1/policies", PoliciesView.as_view()),
    path("api/v1/incidents", IncidentsView.as_view()),
    path("api/v1/incidents/<int:pk>/resolve", ResolveView.as_view()),
]
