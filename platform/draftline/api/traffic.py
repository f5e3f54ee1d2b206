"""An organisation's kept prompts and answers."""

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts.roles import Ability
from draftline.api.authentication import organisation_of, user_of
from draftline.api.fields import Shape, StrictShape, in_data, validated
from draftline.core import downloads
from draftline.traffic import consent, exchanges, exports
from draftline.traffic.models import MAX_DAYS


class TrafficChoice(StrictShape):
    days = serializers.IntegerField(
        min_value=1, max_value=MAX_DAYS, allow_null=True, help_text="null stops keeping, and deletes what is kept."
    )
    shares = serializers.BooleanField(required=False, help_text="Whether it may train drafters that serve others.")


class TrafficOut(Shape):
    days = serializers.IntegerField(allow_null=True)
    shares = serializers.BooleanField()
    requests = serializers.IntegerField(help_text="How many are kept now.")


class ExportQuery(Shape):
    form = serializers.ChoiceField(list(exports.FORMS), default="whole")


class TrafficView(APIView):
    @extend_schema(responses=in_data(TrafficOut))
    def get(self, request: Request) -> Response:
        """Whether the organisation's prompts and answers are kept. By default they are not."""
        given = consent.of(organisation_of(request))
        facts = {"days": given.days, "shares": given.shares, "requests": exchanges.kept([given]).count()}
        return Response({"data": TrafficOut(facts).data})

    @extend_schema(request=TrafficChoice, responses=in_data(TrafficOut))
    def put(self, request: Request) -> Response:
        """Owners: choose. `shares` stays as it is if it is left out."""
        consent.choose(organisation_of(request), user_of(request), **validated(TrafficChoice, request.data))
        return self.get(request)


class KeptTextView(APIView):
    to_read = Ability.OWN

    @extend_schema(parameters=[ExportQuery], responses={(200, downloads.JSON_LINES): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Owners: all that is kept, newest first, a line for each request."""
        form = validated(ExportQuery, request.query_params)["form"]
        lines = exports.for_owner(organisation_of(request), user_of(request), form)
        return downloads.respond(request, lines, "traffic.jsonl", downloads.JSON_LINES)

    @extend_schema(responses={204: None})
    def delete(self, request: Request) -> Response:
        """Owners: delete all that is kept. Later requests are still kept."""
        consent.delete_kept(organisation_of(request), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)
