from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from draftline.accounts import credit
from draftline_billing import promos
from draftline_billing.models import PromoCode
from draftline_billing.money import format_usd
from draftline_web.admin.base import ReadOnlyAdmin, form_page, staff_member, usd_column
from draftline_web.admin.fields import LastDayField, UsdField
from draftline_web.forms import refusals_beside

MAX_REDEMPTIONS = 2**31 - 1  # what the column holds on PostgreSQL


class PromoForm(forms.Form):
    code = forms.CharField(max_length=200, initial=lambda: promos.random_code("PROMO"))
    amount = UsdField(label="Amount (USD)", help_text="What each organisation gets.")
    max_redemptions = forms.IntegerField(
        required=False, min_value=1, max_value=MAX_REDEMPTIONS, help_text="Leave it empty for no limit."
    )
    ends_at = LastDayField(label="Redeemable until")


@admin.register(PromoCode)
class PromoCodeAdmin(ReadOnlyAdmin):
    amount = staticmethod(usd_column("amount_nanos", "amount"))

    list_display = fields = ("code", "amount", "redeemed", "max_redemptions", "ends_at", "created_at")
    search_fields = ["code"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return staff_member(request).has_perm("billing.add_promocode")

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = PromoForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            with refusals_beside(form, "code"):
                promo = credit.create_promo(
                    form.cleaned_data["code"],
                    form.cleaned_data["amount"],
                    staff_member(request),
                    max_redemptions=form.cleaned_data["max_redemptions"],
                    ends_at=form.cleaned_data["ends_at"],
                )
                self.message_user(request, f"The code {promo.code} gives {format_usd(promo.amount_nanos)}.")
                return redirect("admin:billing_promocode_changelist")
        return form_page(self, request, form, title="Add promo code", button="Create code")
