from django.contrib import admin

from draftline.accounts.models import AuditEvent
from draftline_web.admin.base import ReadOnlyAdmin


@admin.register(AuditEvent)
class AuditEventAdmin(ReadOnlyAdmin):
    list_display = fields = ("created_at", "actor", "action", "organisation", "details")
    list_select_related = ["organisation"]
    search_fields = ["actor", "action", "organisation__slug"]
