"""A person's organisations, and an organisation's members, invitations, audit log and data."""

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts import organisations
from draftline.accounts.api.audit_log import AuditEventOut
from draftline.accounts.models import AuditEvent, Invitation, Membership
from draftline.accounts.permissions import member_of, organisation_of, user_of
from draftline.accounts.roles import Ability
from draftline.core import downloads, links
from draftline.core.rest.fields import Shape, StrictShape, in_data, validated
from draftline.teams import export, invitations, members


class Workplace(Shape):
    slug = serializers.CharField(source="organisation.slug", help_text="For the header `x-organisation`.")
    name = serializers.CharField(source="organisation.name")
    role = serializers.ChoiceField(Membership.Role.values)


class OrganisationName(StrictShape):
    name = serializers.CharField()


class Member(Shape):
    id = serializers.IntegerField()
    email = serializers.CharField(source="user.email")
    role = serializers.ChoiceField(Membership.Role.values)


class RoleChange(StrictShape):
    role = serializers.ChoiceField(Membership.Role.values)


class Invite(RoleChange):
    email = serializers.CharField()


class Invited(Shape):
    id = serializers.IntegerField()
    email = serializers.CharField()
    role = serializers.ChoiceField(Membership.Role.values)
    expires_at = serializers.DateTimeField()


class NewInvitation(Invited):
    link = serializers.URLField(help_text="Shown this once.")
    mailed = serializers.BooleanField()


class OrganisationsView(ListAPIView[Membership]):
    """The organisations that you are in."""

    to_change = Ability.SEE
    serializer_class = Workplace
    queryset = Membership.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Membership]:
        return user_of(self.request).memberships.select_related("organisation")

    @extend_schema(request=OrganisationName, responses={201: in_data(Workplace)})
    def post(self, request: Request) -> Response:
        """Make another, which you own."""
        made = organisations.create_for(user_of(request), validated(OrganisationName, request.data)["name"])
        return Response({"data": Workplace(made.memberships.get()).data}, status.HTTP_201_CREATED)


class _Members(GenericAPIView[Membership]):
    serializer_class = Member
    queryset = Membership.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Membership]:
        return organisation_of(self.request).memberships.select_related("user")


class MembersView(_Members, ListAPIView[Membership]):
    """The organisation's members."""


class OneMemberView(_Members):
    @extend_schema(request=RoleChange, responses=in_data(Member))
    def patch(self, request: Request, pk: int) -> Response:
        """Owners: change a role. One that may not use keys loses those that it made."""
        member = self.get_object()
        members.set_role(member_of(request), member, validated(RoleChange, request.data)["role"])
        return Response({"data": Member(member).data})

    def delete(self, request: Request, pk: int) -> Response:
        """Owners: remove a member, and revoke the keys that they made."""
        members.remove(member_of(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class _Invitations(GenericAPIView[Invitation]):
    to_read = Ability.OWN
    serializer_class = Invited
    queryset = Invitation.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Invitation]:
        return organisation_of(self.request).invitations.all()


class InvitationsView(_Invitations, ListAPIView[Invitation]):
    """Owners: the invitations that have not been accepted."""

    @extend_schema(request=Invite, responses={201: in_data(NewInvitation)})
    def post(self, request: Request) -> Response:
        """Owners: invite someone. It replaces any earlier invitation to that address."""
        made = invitations.create(member_of(request), site=links.site(request), **validated(Invite, request.data))
        data = {**Invited(made.invitation).data, "link": made.link, "mailed": invitations.send(made)}
        return Response({"data": data}, status.HTTP_201_CREATED, headers={"cache-control": "no-store"})


class OneInvitationView(_Invitations):
    def delete(self, request: Request, pk: int) -> Response:
        """Owners: cancel an invitation."""
        invitations.cancel(member_of(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class EventsView(ListAPIView[AuditEvent]):
    """Owners: who did what in the organisation, newest first."""

    to_read = Ability.OWN
    serializer_class = AuditEventOut
    queryset = AuditEvent.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[AuditEvent]:
        return organisation_of(self.request).events.all()


class ExportView(APIView):
    to_read = Ability.OWN

    @extend_schema(responses={(200, downloads.JSON_LINES): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Owners: all that is stored about the organisation, streamed as a line of JSON for each record."""
        lines = export.for_owner(member_of(request))
        return downloads.respond(request, lines, export.FILE_NAME, downloads.JSON_LINES)


urlpatterns = [
    path("api/v1/organisations", OrganisationsView.as_view()),
    path("api/v1/members", MembersView.as_view()),
    path("api/v1/members/<int:pk>", OneMemberView.as_view()),
    path("api/v1/invitations", InvitationsView.as_view()),
    path("api/v1/invitations/<int:pk>", OneInvitationView.as_view()),
    path("api/v1/events", EventsView.as_view()),
    path("api/v1/export", ExportView.as_view()),
]
