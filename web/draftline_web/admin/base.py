"""What the admin's pages share."""

from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.text import slugify

from draftline.accounts.models import Organisation
from draftline_billing.money import format_usd

MOST_LISTED = 10_000
_MOST_NAMED = 100

if TYPE_CHECKING:  # these classes take parameters only in the type stubs
    ModelAdmin = admin.ModelAdmin[Any]
    TabularInline = admin.TabularInline[Any, Any]
else:
    ModelAdmin, TabularInline = admin.ModelAdmin, admin.TabularInline


class _ShortCount(Paginator):  # type: ignore[type-arg]
    """Counting millions of rows would be most of a page's time. Older ones are found by a search or a filter."""

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by()[:MOST_LISTED].count())


class ReadOnlyAdmin(ModelAdmin):
    """Records are changed in the console."""

    show_full_result_count = False
    paginator = _ShortCount
    ordering = ["-pk"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False


def usd_column(path: str, label: str, *, sorts: bool = True) -> Callable[[Model], str]:
    """Shows a column of nano-dollars, such as `wallet.balance_nanos`, in dollars."""

    @admin.display(description=label, ordering=path.replace(".", "__") if sorts else None)
    def column(row: Model) -> str:
        return format_usd(attrgetter(path)(row))

    return column


def of_organisation_named(rows: QuerySet[Any], path: str, typed: str) -> QuerySet[Any]:
    if not typed.strip():
        return rows
    named = Organisation.objects.filter(slug__icontains=slugify(typed) or "!").values_list("pk", flat=True)
    return rows.filter(**{f"{path}__in": list(named[:_MOST_NAMED])})
