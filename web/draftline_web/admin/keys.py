from django.contrib import admin

from draftline.accounts.models import ApiKey
from draftline.accounts.rates import Rates
from draftline_web.admin.base import ReadOnlyAdmin


@admin.register(ApiKey)
class ApiKeyAdmin(ReadOnlyAdmin):
    list_display = ["name", "hint", "organisation", "created_at", "revoked_at"]
    list_select_related = ["organisation"]
    search_fields = ["name", "hint", "organisation__slug"]
    fields = ["name", "hint", "organisation", "created_by", "created_at", "revoked_at", *Rates._fields]
