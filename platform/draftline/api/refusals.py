from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework.generics import ListAPIView
from rest_framework.serializers import ModelSerializer

from draftline.api.authentication import organisation_of
from draftline.api.permissions import FOR_USAGE
from draftline.api.receipts import SearchQuery, search_in
from draftline.usage import refusals
from draftline.usage.models import Refusal


class RefusalOut(ModelSerializer[Refusal]):
    class Meta:
        model = Refusal
        fields = ["request_id", "key", "model", "route", "status", "error_code", "cause", "refused_at"]


@extend_schema_view(get=extend_schema(parameters=[SearchQuery]))
class RefusalsView(ListAPIView[Refusal]):
    """The latest 100 requests that were refused before they ran, each with its cause."""

    scopes = FOR_USAGE
    serializer_class = RefusalOut
    queryset = Refusal.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Refusal]:
        return refusals.matching(organisation_of(self.request), search_in(self.request))
