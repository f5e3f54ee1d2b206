"""What the admin's pages share."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from draftline.accounts.models import User
from draftline_billing.money import format_usd

if TYPE_CHECKING:  # these classes take parameters only in the type stubs
    ModelAdmin = admin.ModelAdmin[Any]
    TabularInline = admin.TabularInline[Any, Any]
    ModelForm = forms.ModelForm[Any]
else:
    ModelAdmin, TabularInline, ModelForm = admin.ModelAdmin, admin.TabularInline, forms.ModelForm


class KeptAdmin(ModelAdmin):
    """For rows that the platform makes, and that nobody deletes."""

    show_full_result_count = False
    ordering = ["-pk"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False


class ReadOnlyAdmin(KeptAdmin):
    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False


def usd_column(path: str, label: str) -> Callable[[Model], str]:
    """Shows a column of nano-dollars, such as `wallet.balance_nanos`, in dollars."""

    @admin.display(description=label, ordering=path.replace(".", "__"))
    def column(row: Model) -> str:
        return format_usd(attrgetter(path)(row))

    return column


def staff_member(request: HttpRequest) -> User:
    assert isinstance(request.user, User)  # the admin lets no visitor this far
    return request.user


def form_page(
    model_admin: ModelAdmin, request: HttpRequest, form: forms.Form, *, title: str, button: str
) -> HttpResponse:
    """A form that calls a rule instead of saving a row."""
    context = {"opts": model_admin.opts, "form": form, "title": title, "button": button}
    return TemplateResponse(
        request, "admin/rule_form.html", {**model_admin.admin_site.each_context(request), **context}
    )
