"""Tiers of rate limits."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from draftline.accounts import tiers
from draftline.accounts.models import Tier, User
from draftline.accounts.tiers import ADD_TIER, CHANGE_TIER
from draftline_web.common.forms import succeeded
from draftline_web.common.routes import ACT, FORM, READ, staff_page
from draftline_web.console.forms import edit_page


@staff_page("tiers/", "tiers", "accounts.view_tier", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    listed = tiers.in_order().annotate(pinned=Count("pinned_organisations"))
    return render(request, "draftline/console/tiers.html", {"tiers": listed})


@staff_page("tiers/new/", "new_tier", ADD_TIER.permission, FORM)
def create(request: HttpRequest, staff: User) -> HttpResponse:
    back, done = reverse("console:tiers"), "The tier is created."
    return edit_page(request, staff, ADD_TIER, Tier(), title="New tier", button="Create tier", done=done, back=back)


@staff_page("tiers/<int:pk>/", "change_tier", CHANGE_TIER.permission, FORM)
def change(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    tier, back = get_object_or_404(Tier, pk=pk), reverse("console:tiers")
    title = f"The tier {tier}"
    return edit_page(request, staff, CHANGE_TIER, tier, title=title, button="Save tier", done="It is saved.", back=back)


@staff_page("tiers/<int:pk>/delete/", "delete_tier", "accounts.delete_tier", ACT)
def delete(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    tiers.delete(tier := get_object_or_404(Tier, pk=pk), staff)
    return succeeded(request, f"The tier {tier} is deleted.", "console:tiers")
