"""Models: their terms, prices over time, and aliases."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone

from draftline.accounts.models import User
from draftline.catalogue import aliases, announcements, listing, offers, price_changes, price_history
from draftline.catalogue.aliases import SET_ALIAS
from draftline.catalogue.models import Alias, Model, PriceChange
from draftline.catalogue.offers import ADD_MODEL, CHANGE_MODEL
from draftline.catalogue.price_changes import SCHEDULE_PRICES
from draftline.core.staff_actions import Action
from draftline_billing.database import exclusive_transaction
from draftline_web.common.editing import editing
from draftline_web.common.forms import succeeded
from draftline_web.common.routes import ACT, FORM, READ, staff_only, staff_page
from draftline_web.console.forms import ActionForm, action_page, attempt, edit_page

_SUGGESTED_NOTICE = timedelta(days=31)


class TermsForm(ActionForm):
    """The form for a model's terms.

    A checkbox says whether the model is private, as an empty list could mean that nobody may use it, or everybody.
    """

    is_private = forms.BooleanField(label="Private: only the organisations below can", required=False)
    field_order = [each.name for each in CHANGE_MODEL.fields]
    field_order.insert(field_order.index("private_to"), "is_private")

    @classmethod
    def stored(cls, action: Action, row: Any) -> dict[str, Any]:
        price_history.bring_up_to_date([row])
        return super().stored(action, row) | {"is_private": row.is_private}

    def clean(self) -> None:
        if self.cleaned_data.get("private_to") and not self.cleaned_data["is_private"]:
            self.add_error("private_to", "Tick Private, or empty this to make it public.")

    def changes(self) -> dict[str, Any]:
        changes = super().changes()
        return changes | ({"is_private": self.cleaned_data["is_private"]} if "private_to" in changes else {})


@staff_page("models/", "models", "fleet.view_model", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    context = {
        "models": [
            (model, listing.availability(model)) for model in listing.with_aliases_and_prices(listing.every_model())
        ],
        "aliases": Alias.objects.select_related("model", "via").order_by("name"),
    }
    return render(request, "draftline/console/models.html", context)


@staff_page("models/new/", "new_model", ADD_MODEL.permission, FORM)
def create(request: HttpRequest, staff: User) -> HttpResponse:
    return _edit(request, staff, ADD_MODEL, Model(), title="New model")


@staff_page("models/<int:pk>/", "model", CHANGE_MODEL.permission, FORM)
def change(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    model = get_object_or_404(Model, pk=pk)
    says = "Prices that you change here apply at once. To give notice of a rise or a smaller discount, use Prices."
    return _edit(request, staff, _for_kind(CHANGE_MODEL, model.generates), model, title=f"Terms of {model}", says=says)


@staff_page("models/<int:pk>/remove/", "remove_model", "fleet.delete_model", ACT)
def remove(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    model = get_object_or_404(Model, pk=pk)
    attempt(request, lambda: offers.remove_model(model, staff), f"{model} is removed.")
    return redirect("console:models")


def _for_kind(action: Action, generates: bool) -> Action:
    """A model that embeds or reranks has only an input price."""
    return action if generates else action.without("cached_input_price_nanos", "output_price_nanos")


def _edit(request: HttpRequest, staff: User, action: Action, model: Model, **page: str) -> HttpResponse:
    def done(_: None) -> str:
        return f"{model} is saved. Gateways have it within a second."

    back = reverse("console:models")
    return edit_page(request, staff, action, model, TermsForm, button="Save model", done=done, back=back, **page)


@staff_page("models/<int:pk>/prices/", "prices", "fleet.view_model", FORM)
def prices(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    model, now = get_object_or_404(Model, pk=pk), timezone.now()
    if request.method == "POST" and not staff.has_perm(SCHEDULE_PRICES.permission):
        raise staff_only()
    with editing(request, model):
        history = list(model.price_changes.order_by("-starts_at"))
        generates = model.generates
        form = ActionForm(_for_kind(SCHEDULE_PRICES, generates), request, price_history.terms_of([*history, model][0]))
        form.fields["starts_at"].initial = datetime.combine(now + _SUGGESTED_NOTICE, datetime.min.time(), UTC)
        if form.save(staff, model):
            return succeeded(request, "The change is scheduled.", "console:prices", pk)
    context = {
        "model": model,
        "form": form,
        "generates": generates,
        "history": history,
        "current": next((each for each in history if each.starts_at <= now), None),
        "now": now,
        "users": announcements.users_of(model, now).count(),
    }
    return render(request, "draftline/console/prices.html", context)


@staff_page("models/price-changes/<int:pk>/cancel/", "cancel_price", "fleet.change_model", ACT)
def cancel_price(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    price_changes.cancel(change := get_object_or_404(PriceChange, pk=pk), staff)
    messages.success(request, "The change is cancelled. Those who were told of it are told so.")
    return redirect("console:prices", change.model_id)


@staff_page("models/aliases/", "set_alias", SET_ALIAS.permission, FORM)
def set_alias(request: HttpRequest, staff: User) -> HttpResponse:
    form = ActionForm(SET_ALIAS, request)
    form.beside = "name"
    return _alias_page(request, staff, form, title="Set an alias")


@staff_page("models/aliases/<int:pk>/", "move_alias", SET_ALIAS.permission, FORM)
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


@staff_page("models/aliases/<int:pk>/remove/", "remove_alias", "fleet.change_model", ACT)
def remove_alias(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    aliases.remove(get_object_or_404(Alias, pk=pk), staff)
    return redirect("console:models")
