"""Models: their prices, their pools, who may use them, and until when."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from draftline.accounts.models import User
from draftline.catalogue import listing, offers, price_history
from draftline.catalogue.models import Alias, Model
from draftline.catalogue.offers import ADD_MODEL, CHANGE_MODEL
from draftline.core.staff_actions import Action
from draftline_web.console.access import ACT, FORM, READ, staff_who
from draftline_web.console.forms import ActionForm, attempt, edit_page


class TermsForm(ActionForm):
    """A box says whether it is private, as an empty list could mean that nobody may use it, or everybody."""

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


@staff_who("fleet.view_model", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    context = {
        "models": [
            (model, listing.life_in_words(model)) for model in listing.with_aliases_and_prices(listing.every_model())
        ],
        "aliases": Alias.objects.select_related("model", "via").order_by("name"),
    }
    return render(request, "draftline/console/models.html", context)


@staff_who(ADD_MODEL.permission, FORM)
def create(request: HttpRequest, staff: User) -> HttpResponse:
    return _edit(request, staff, ADD_MODEL, Model(), title="New model")


@staff_who(CHANGE_MODEL.permission, FORM)
def change(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    model = get_object_or_404(Model, pk=pk)
    says = "Prices that you change here apply at once. To give notice of a rise, schedule it under Prices."
    return _edit(request, staff, CHANGE_MODEL, model, title=f"Terms of {model}", says=says)


@staff_who("fleet.delete_model", ACT)
def remove(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    model = get_object_or_404(Model, pk=pk)
    attempt(request, lambda: offers.remove_model(model, staff), f"{model} is removed.")
    return redirect("console:models")


def _edit(request: HttpRequest, staff: User, action: Action, model: Model, **page: str) -> HttpResponse:
    def done(_: None) -> str:
        return f"{model} is saved. Gateways have it within a second."

    back = reverse("console:models")
    return edit_page(request, staff, action, model, TermsForm, button="Save model", done=done, back=back, **page)
