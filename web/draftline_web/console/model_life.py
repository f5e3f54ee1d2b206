"""A model's prices over time, and aliases."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone

from draftline.accounts.models import User
from draftline.catalogue import aliases, announcements, offers, price_changes, price_history
from draftline.catalogue.aliases import SET_ALIAS
from draftline.catalogue.models import Alias, Model, PriceChange
from draftline.catalogue.price_changes import SCHEDULE_PRICES
from draftline_billing.database import exclusive_transaction
from draftline_web.console.access import ACT, FORM, refusal, staff_who
from draftline_web.console.forms import ActionForm, action_page
from draftline_web.editing import editing

_SUGGESTED_NOTICE = timedelta(days=31)


@staff_who("fleet.view_model", FORM)
def prices(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    model, now = get_object_or_404(Model, pk=pk), timezone.now()
    if request.method == "POST" and not staff.has_perm(SCHEDULE_PRICES.permission):
        raise refusal()
    with editing(request, model):
        history = list(model.price_changes.order_by("-starts_at"))
        form = ActionForm(SCHEDULE_PRICES, request, price_history.terms_of([*history, model][0]))
        form.fields["starts_at"].initial = datetime.combine(now + _SUGGESTED_NOTICE, datetime.min.time(), UTC)
        if form.save(staff, model):
            messages.success(request, "The change is scheduled.")
            return redirect("console:prices", pk)
    context = {
        "model": model,
        "form": form,
        "history": history,
        "current": next((each for each in history if each.starts_at <= now), None),
        "now": now,
        "users": announcements.users_of(model, now).count(),
    }
    return render(request, "draftline/console/prices.html", context)


@staff_who("fleet.change_model", ACT)
def cancel_price(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    price_changes.cancel(change := get_object_or_404(PriceChange, pk=pk), staff)
    messages.success(request, "The change is cancelled. Those who were told of it are told so.")
    return redirect("console:prices", change.model_id)


@staff_who(SET_ALIAS.permission, FORM)
def set_alias(request: HttpRequest, staff: User) -> HttpResponse:
    form = ActionForm(SET_ALIAS, request)
    form.beside = "name"
    return _alias_page(request, staff, form, title="Set an alias")


@staff_who(SET_ALIAS.permission, FORM)
def move_alias(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    alias = get_object_or_404(Alias, pk=pk)
    with exclusive_transaction(offers.NAMES) if request.method == "POST" else nullcontext(), editing(request, alias):
        form = ActionForm(SET_ALIAS.only("target"), request, {"target": str(alias.target)})
        return _alias_page(request, staff, form, alias.name, title=f"Move the alias {alias}")


def _alias_page(request: HttpRequest, staff: User, form: ActionForm, *name: str, title: str) -> HttpResponse:
    return action_page(
        request,
        staff,
        form,
        *name,
        title=title,
        says="A request for an alias is served and charged as its model, whose name its receipt has.",
        button="Save alias",
        done=lambda alias: f"{alias} now stands for {alias.target}.",
        back=reverse("console:models"),
    )


@staff_who("fleet.change_model", ACT)
def remove_alias(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    aliases.remove(get_object_or_404(Alias, pk=pk), staff)
    return redirect("console:models")
