from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.generics import ListAPIView

from draftline.accounts import organisations
from draftline.accounts.models import AuditEvent
from draftline.core.rest.fields import Shape, validated
from draftline.core.rest.staff import StaffOnly


class OrganisationFilter(Shape):
    organisation = serializers.CharField(required=False, help_text="Its slug, its name or a member's address.")


class AuditEventOut(serializers.ModelSerializer[AuditEvent]):
    organisation = serializers.CharField(allow_null=True, help_text="Its slug.")

    class Meta:
        model = AuditEvent
        fields = ["id", "created_at", "actor", "action", "organisation", "details"]


class AuditFilter(OrganisationFilter):
    action = serializers.CharField(required=False, help_text="Such as `credit.revoked`.")


@extend_schema_view(get=extend_schema(parameters=[AuditFilter]))
class AuditLogView(ListAPIView[AuditEvent]):
    """Staff: who did what, newest first."""

    permission_classes = [StaffOnly]
    needs = {"GET": "accounts.view_auditevent"}
    serializer_class = AuditEventOut
    queryset = AuditEvent.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[AuditEvent]:
        wanted = validated(AuditFilter, self.request.query_params)
        if "organisation" in wanted:
            wanted["organisation"] = organisations.find(wanted["organisation"])
        return AuditEvent.objects.filter(**wanted).select_related("organisation")


urlpatterns = [
    path("api/v1/audit-log", AuditLogView.as_view()),
]
