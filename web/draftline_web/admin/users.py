from django.contrib import admin
from django.contrib.auth.admin import Group  # type: ignore[attr-defined]  # importing this registers it
from django.db.models import QuerySet
from django.http import HttpRequest

from draftline.accounts.models import Membership, User
from draftline_web.admin.base import ReadOnlyAdmin, TabularInline


class Memberships(TabularInline):
    model = Membership
    fields = readonly_fields = ("user", "organisation", "role")
    can_delete = False
    max_num = 0

    def get_queryset(self, request: HttpRequest) -> QuerySet[Membership]:
        return super().get_queryset(request).select_related("user", "organisation")


@admin.register(User)
class UserAdmin(ReadOnlyAdmin):
    list_display = ["email", "is_active", "is_staff", "created_at", "last_login"]
    list_filter = ["is_staff", "is_active"]
    search_fields = ["email"]
    fields = ["email", "is_active", "is_staff", "is_superuser", "groups", "created_at", "last_login"]
    inlines = [Memberships]


admin.site.unregister(Group)


@admin.register(Group)
class GroupAdmin(ReadOnlyAdmin):
    fields = ["name", "permissions"]
    search_fields = ["name"]
