"""Staff's routes for the models on offer, their prices, aliases and pins."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.api import OrganisationFilter
from draftline.accounts.organisations import ORGANISATION
from draftline.accounts.permissions import user_of
from draftline.catalogue import aliases, listing, offers, pins, price_changes
from draftline.catalogue.aliases import SET_ALIAS
from draftline.catalogue.models import Alias, Model, Pin, PriceChange
from draftline.catalogue.offers import ADD_MODEL, CHANGE_MODEL
from draftline.catalogue.pins import ADD_PIN
from draftline.catalogue.price_changes import SCHEDULE_PRICES
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import in_data, route
from draftline.core.rest.shapes import Names, Shape, Usd, perform, validated
from draftline.fleet.models import Pool
from draftline.fleet.pools.api import PoolFilter

_PRICE = "For a million tokens."
_CACHED_PRICE = "For a million tokens that a worker had cached. null: the input price."
_PRIVATE = "The organisations that alone see it and use it. null: it is public."


class PricesOut(Shape):
    input_price = Usd(source="input_price_nanos", help_text=_PRICE)
    cached_input_price = Usd(source="cached_input_price_nanos", allow_null=True, help_text=_CACHED_PRICE)
    output_price = Usd(source="output_price_nanos", help_text=_PRICE)
    discount_percent = serializers.IntegerField(help_text="Off each price, for batches and flex requests.")


class OfferOut(PricesOut):
    id = serializers.IntegerField()
    name = serializers.CharField()
    kind = serializers.CharField(allow_null=True, help_text="That of its pools. null while it has none.")
    aliases = Names(source="alias_names")
    pools = Names(source="pools.all")
    context_length = serializers.IntegerField()
    enabled = serializers.BooleanField()
    private_to = serializers.SerializerMethodField(help_text=_PRIVATE)
    retires_at = serializers.DateTimeField(allow_null=True)
    successor = serializers.CharField(allow_null=True)

    def get_private_to(self, model: Model) -> list[str] | None:
        return sorted(map(str, model.private_to.all())) if model.is_private else None


class PriceChangeOut(PricesOut):
    id = serializers.IntegerField()
    starts_at = serializers.DateTimeField()


class AliasOut(Shape):
    name = serializers.CharField()
    target = serializers.CharField()


_KEY = "The id of one of its keys. null: all of them."
_ADD_PIN = ADD_PIN.plus(ORGANISATION)


class PinOut(Shape):
    id = serializers.IntegerField()
    organisation = serializers.CharField(source="organisation.slug")
    pool = serializers.CharField(source="pool.name")
    key = serializers.IntegerField(source="key_id", allow_null=True, help_text=_KEY)


class PinFilter(OrganisationFilter, PoolFilter):
    pass


@route("GET /api/v1/models", Staff("fleet.view_model"), lists=OfferOut, each_page=listing.with_aliases_and_prices)
def list_models(request: Request) -> QuerySet[Model]:
    """Staff: every model, switched on or not, newest first."""
    return listing.every_model()


@route("POST /api/v1/models", ADD_MODEL, shows=OfferOut, status=201)
def add_model(request: Request) -> Model:
    """Staff: offer a model from pools that exist."""
    perform(ADD_MODEL, request, model := Model())
    return model


@route("GET /api/v1/models/<int:pk>", Staff("fleet.view_model"), shows=OfferOut)
def get_model(request: Request, pk: int) -> Model:
    """Staff: one model."""
    return listing.with_aliases_and_prices([get_object_or_404(listing.every_model(), pk=pk)])[0]


@route("PATCH /api/v1/models/<int:pk>", CHANGE_MODEL, shows=OfferOut)
def change_model(request: Request, pk: int) -> Any:
    """Staff: change the terms that are given, and keep the others."""
    perform(CHANGE_MODEL, request, get_object_or_404(Model, pk=pk))
    return get_model(request, pk)


@route("DELETE /api/v1/models/<int:pk>", Staff("fleet.delete_model"))
def remove_model(request: Request, pk: int) -> None:
    """Staff: stop offering a model. Its pools and its receipts stay."""
    offers.remove_model(get_object_or_404(Model, pk=pk), user_of(request))


@route("DELETE /api/v1/pools/<int:pk>", Staff("fleet.delete_pool"))
def remove_pool(request: Request, pk: int) -> None:
    """Staff: remove a pool that has no workers, and its pins."""
    offers.remove_pool(get_object_or_404(Pool, pk=pk), user_of(request))


@route("GET /api/v1/models/<int:pk>/prices", Staff("fleet.view_model"), lists=PriceChangeOut)
def list_prices(request: Request, pk: int) -> QuerySet[PriceChange]:
    """Staff: a model's prices, past and scheduled."""
    return get_object_or_404(Model, pk=pk).price_changes.all()


@route("POST /api/v1/models/<int:pk>/prices", SCHEDULE_PRICES, shows=PriceChangeOut, status=201)
def schedule_prices(request: Request, pk: int) -> Any:
    """Staff: schedule prices. A rise is mailed to those who use the model."""
    return perform(SCHEDULE_PRICES, request, get_object_or_404(Model, pk=pk))


@route("DELETE /api/v1/models/<int:pk>/prices/<int:change_id>", Staff("fleet.change_model"))
def cancel_prices(request: Request, pk: int, change_id: int) -> None:
    """Staff: cancel a scheduled change. Those who were told of it are told so."""
    price_changes.cancel(price_changes.find(get_object_or_404(Model, pk=pk), change_id), user_of(request))


@route("GET /api/v1/aliases", Staff("fleet.view_model"), lists=AliasOut)
def list_aliases(request: Request) -> QuerySet[Alias]:
    """Staff: every alias."""
    return Alias.objects.select_related("model", "via")


@route("PUT /api/v1/aliases/<path:name>", SET_ALIAS.only("target"), shows=AliasOut)
def set_alias(request: Request, name: str) -> Any:
    """Staff: make an alias, or move it."""
    return perform(SET_ALIAS.only("target"), request, name)


@route("DELETE /api/v1/aliases/<path:name>", Staff(SET_ALIAS.permission))
def remove_alias(request: Request, name: str) -> None:
    """Staff: remove an alias."""
    aliases.remove(aliases.find(name), user_of(request))


@route("GET /api/v1/pins", Staff("fleet.view_pin"), query=PinFilter, lists=PinOut)
def list_pins(request: Request) -> QuerySet[Pin]:
    """Staff: every pin, newest first."""
    return pins.listed(**validated(PinFilter, request.query_params))


@route("POST /api/v1/pins", _ADD_PIN, responses={200: in_data(PinOut), 201: in_data(PinOut)})
def add_pin(request: Request) -> Response:
    """Staff: pin an organisation, or one of its keys, to a pool. 200 if it already was."""
    pin, is_new = perform(_ADD_PIN, request)
    return Response({"data": PinOut(pin).data}, 201 if is_new else 200)


@route("DELETE /api/v1/pins/<int:pk>", Staff("fleet.delete_pin"))
def remove_pin(request: Request, pk: int) -> None:
    """Staff: remove a pin."""
    pins.remove(get_object_or_404(pins.listed(), pk=pk), user_of(request))
