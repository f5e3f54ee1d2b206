"""The routes for a person's organisations, and an organisation's members, invitations, audit log and data."""

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import organisations, session_reach
from draftline.accounts.api import AuditEventOut
from draftline.accounts.models import AuditEvent, Invitation, Membership
from draftline.accounts.permissions import MEMBER, OWNER, member_of, organisation_of, user_of
from draftline.core import downloads, links
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, StrictShape, validated
from draftline.teams import export, invitations, members


class Workplace(Shape):  # one of a person's organisations, under its name in the OpenAPI description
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


@route("GET /api/v1/organisations", MEMBER, lists=Workplace)
def list_organisations(request: Request) -> QuerySet[Membership]:
    """The organisations that you are in."""
    theirs, only = user_of(request).memberships.select_related("organisation"), session_reach.confined_to(request)
    return theirs.filter(organisation=only) if only else theirs


@route("POST /api/v1/organisations", MEMBER, body=OrganisationName, shows=Workplace, status=201)
def create_organisation(request: Request) -> Membership:
    """Make another, which you own."""
    session_reach.refuse_if_confined(request)
    made = organisations.create_for(user_of(request), validated(OrganisationName, request.data)["name"])
    return made.memberships.get()


@route("GET /api/v1/members", MEMBER, lists=Member)
def list_members(request: Request) -> QuerySet[Membership]:
    """The organisation's members."""
    return organisation_of(request).memberships.select_related("user")


@route("PATCH /api/v1/members/<int:pk>", OWNER, body=RoleChange, shows=Member)
def set_role(request: Request, pk: int) -> Membership:
    """Owners: change a role. One that may not use keys loses those that it made."""
    member = get_object_or_404(list_members(request), pk=pk)
    members.set_role(member_of(request), member, validated(RoleChange, request.data)["role"])
    return member


@route("DELETE /api/v1/members/<int:pk>", OWNER)
def remove_member(request: Request, pk: int) -> None:
    """Owners: remove a member, and revoke the keys that they made."""
    members.remove(member_of(request), get_object_or_404(list_members(request), pk=pk))


@route("GET /api/v1/invitations", OWNER, lists=Invited)
def list_invitations(request: Request) -> QuerySet[Invitation]:
    """Owners: the invitations that have not been accepted."""
    return organisation_of(request).invitations.all()


@route("POST /api/v1/invitations", OWNER, body=Invite, shows=NewInvitation, status=201)
def invite(request: Request) -> Response:
    """Owners: invite someone. It replaces any earlier invitation to that address."""
    invited = invitations.create(member_of(request), site=links.site(request), **validated(Invite, request.data))
    data = {**Invited(invited.invitation).data, "link": invited.link, "mailed": invitations.send(invited)}
    return Response({"data": data}, 201)


@route("DELETE /api/v1/invitations/<int:pk>", OWNER)
def cancel_invitation(request: Request, pk: int) -> None:
    """Owners: cancel an invitation."""
    invitations.cancel(member_of(request), get_object_or_404(list_invitations(request), pk=pk))


@route("GET /api/v1/events", OWNER, lists=AuditEventOut)
def list_events(request: Request) -> QuerySet[AuditEvent]:
    """Owners: who did what in the organisation, newest first."""
    return organisation_of(request).events.all()


@route("GET /api/v1/export", OWNER, responses={(200, downloads.JSON_LINES): OpenApiTypes.STR})
def export_all(request: Request) -> StreamingHttpResponse:
    """Owners: all that is stored about the organisation, streamed as a line of JSON for each record."""
    return downloads.respond(request, export.for_owner(member_of(request)), export.FILE_NAME, downloads.JSON_LINES)
