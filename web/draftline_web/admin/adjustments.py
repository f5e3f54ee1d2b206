"""The page that asks staff for a reason before it revokes a grant or refunds a request."""

from collections.abc import Callable

from django import forms
from django.contrib.admin.templatetags.admin_urls import admin_urlname
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.safestring import SafeString

from draftline.accounts.credit import MAX_REASON_LENGTH
from draftline_web.admin.base import ModelAdmin, form_page, staff_member
from draftline_web.forms import refusals_beside


class ReasonForm(forms.Form):
    reason = forms.CharField(max_length=MAX_REASON_LENGTH, widget=forms.TextInput({"class": "vTextField"}))


def reason_page(
    model_admin: ModelAdmin,
    request: HttpRequest,
    row: Model,
    adjust: Callable[[str], object],
    *,
    permission: str,
    title: str,
    help_text: str,
    button: str,
    done: str,
) -> HttpResponse:
    if not staff_member(request).has_perm(permission):
        raise PermissionDenied
    form = ReasonForm(request.POST if request.method == "POST" else None)
    form.fields["reason"].help_text = help_text
    if form.is_valid():
        with refusals_beside(form, None, invalid_request="reason"):
            adjust(form.cleaned_data["reason"])
            model_admin.message_user(request, done)
            return redirect(admin_urlname(model_admin.opts, SafeString("change")), row.pk)
    return form_page(model_admin, request, form, title=title, button=button)
