"""Staff: the models on offer, their prices and their pools."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts.api.audit_log import OrganisationFilter
from draftline.accounts.organisations import ORGANISATION
from draftline.accounts.permissions import user_of
from draftline.catalogue import aliases, listing, offers, pins, price_changes
from draftline.catalogue.aliases import SET_ALIAS
from draftline.catalogue.models import Alias, Model, Pin, PriceChange
from draftline.catalogue.offers import ADD_MODEL, CHANGE_MODEL
from draftline.catalogue.pins import ADD_PIN
from draftline.catalogue.price_changes import SCHEDULE_PRICES
from draftline.core.rest.fields import Names, Shape, Usd, in_data, validated
from draftline.core.rest.staff import StaffOnly, perform, shape_of
from draftline.fleet.pools.api import PoolFilter, PoolView

_PRICE = "For a million tokens."
_CACHED_PRICE = "For a million tokens that a worker had cached. null: the input price."
_PRIVATE = "The organisations that alone see it and use it. null: it is public."


class PricesOut(Shape):
    input_price = Usd(source="input_price_nanos", help_text=_PRICE)
    cached_input_price = Usd(source="cached_input_price_nanos", allow_null=True, help_text=_CACHED_PRICE)
    output_price = Usd(source="output_price_nanos", help_text=_PRICE)


class OfferOut(PricesOut):
    id = serializers.IntegerField()
    name = serializers.CharField()
    aliases = Names(source="alias_names")
    pools = Names(source="pools.all")
    context_length = serializers.IntegerField()
    enabled = serializers.BooleanField()
    private_to = serializers.SerializerMethodField(help_text=_PRIVATE)
    retires_at = serializers.DateTimeField(allow_null=True)
    successor = serializers.CharField(allow_null=True)

    def get_private_to(self, model: Model) -> list[str] | None:
        return sorted(map(str, model.private_to.all())) if model.is_private else None


class _Offers(GenericAPIView[Model]):
    permission_classes = [StaffOnly]
    serializer_class = OfferOut
    queryset = listing.every_model()

    def paginate_queryset(self, queryset: Any) -> list[Any]:
        return listing.with_aliases_and_prices(super().paginate_queryset(queryset) or [])


class OffersView(_Offers, ListAPIView[Model]):
    """Staff: every model, switched on or not, newest first."""

    needs = {"GET": "fleet.view_model", "POST": ADD_MODEL.permission}

    @extend_schema(request=shape_of(ADD_MODEL), responses={201: in_data(OfferOut)})
    def post(self, request: Request) -> Response:
        """Staff: offer a model from pools that exist."""
        perform(ADD_MODEL, request, model := Model())
        return Response({"data": OfferOut(model).data}, status.HTTP_201_CREATED)


class OneOfferView(_Offers):
    needs = {"GET": "fleet.view_model", "PATCH": CHANGE_MODEL.permission, "DELETE": "fleet.delete_model"}

    @extend_schema(responses=in_data(OfferOut))
    def get(self, request: Request, pk: int) -> Response:
        return Response({"data": OfferOut(*listing.with_aliases_and_prices([self.get_object()])).data})

    @extend_schema(request=shape_of(CHANGE_MODEL), responses=in_data(OfferOut))
    def patch(self, request: Request, pk: int) -> Response:
        """Staff: change the terms that are given, and keep the others."""
        perform(CHANGE_MODEL, request, self.get_object())
        return self.get(request, pk)

    def delete(self, request: Request, pk: int) -> Response:
        """Staff: stop offering a model. Its pools and its receipts stay."""
        offers.remove_model(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


class PriceChangeOut(PricesOut):
    id = serializers.IntegerField()
    starts_at = serializers.DateTimeField()


class AliasOut(Shape):
    name = serializers.CharField()
    target = serializers.CharField()


class PricesView(ListAPIView[PriceChange]):
    """Staff: a model's prices, past and scheduled."""

    permission_classes = [StaffOnly]
    needs = {"GET": "fleet.view_model", "POST": SCHEDULE_PRICES.permission}
    serializer_class = PriceChangeOut
    queryset = PriceChange.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[PriceChange]:
        return get_object_or_404(Model, pk=self.kwargs["pk"]).price_changes.all()

    @extend_schema(request=shape_of(SCHEDULE_PRICES), responses={201: in_data(PriceChangeOut)})
    def post(self, request: Request, pk: int) -> Response:
        """Staff: schedule prices. A rise is mailed to those who use the model."""
        change = perform(SCHEDULE_PRICES, request, get_object_or_404(Model, pk=pk))
        return Response({"data": PriceChangeOut(change).data}, status.HTTP_201_CREATED)


class OnePriceView(APIView):
    permission_classes = [StaffOnly]
    needs = {"DELETE": "fleet.change_model"}

    @extend_schema(responses={204: None})
    def delete(self, request: Request, pk: int, change_id: int) -> Response:
        """Staff: cancel a scheduled change. Those who were told of it are told so."""
        price_changes.cancel(price_changes.find(get_object_or_404(Model, pk=pk), change_id), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


class AliasesView(ListAPIView[Alias]):
    """Staff: every alias."""

    permission_classes = [StaffOnly]
    needs = {"GET": "fleet.view_model"}
    serializer_class = AliasOut
    queryset = Alias.objects.select_related("model", "via")


class OneAliasView(APIView):
    permission_classes = [StaffOnly]
    needs = dict.fromkeys(["PUT", "DELETE"], SET_ALIAS.permission)

    @extend_schema(request=shape_of(SET_ALIAS.only("target")), responses=in_data(AliasOut))
    def put(self, request: Request, name: str) -> Response:
        """Staff: make an alias, or move it."""
        alias = perform(SET_ALIAS.only("target"), request, name)
        return Response({"data": AliasOut(alias).data})

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Staff: remove an alias."""
        aliases.remove(aliases.find(name), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


_KEY = "The id of one of its keys. null: all of them."
_ADD_PIN = ADD_PIN.plus(ORGANISATION)


class PinOut(Shape):
    id = serializers.IntegerField()
    organisation = serializers.CharField(source="organisation.slug")
    pool = serializers.CharField(source="pool.name")
    key = serializers.IntegerField(source="key_id", allow_null=True, help_text=_KEY)


class PinFilter(OrganisationFilter, PoolFilter):
    pass


class _Pins(GenericAPIView[Pin]):
    permission_classes = [StaffOnly]
    serializer_class = PinOut
    queryset = pins.listed()


@extend_schema_view(get=extend_schema(parameters=[PinFilter]))
class PinsView(_Pins, ListAPIView[Pin]):
    """Staff: every pin, newest first."""

    needs = {"GET": "fleet.view_pin", "POST": ADD_PIN.permission}

    def get_queryset(self) -> QuerySet[Pin]:
        return pins.listed(**validated(PinFilter, self.request.query_params))

    @extend_schema(request=shape_of(_ADD_PIN), responses={200: in_data(PinOut), 201: in_data(PinOut)})
    def post(self, request: Request) -> Response:
        """Staff: pin an organisation, or one of its keys, to a pool. 200 if it already was."""
        pin, is_new = perform(_ADD_PIN, request)
        return Response({"data": PinOut(pin).data}, status.HTTP_201_CREATED if is_new else status.HTTP_200_OK)


class OnePinView(_Pins):
    needs = {"DELETE": "fleet.delete_pin"}

    def delete(self, request: Request, pk: int) -> Response:
        pins.remove(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


class OnePoolView(PoolView):
    needs = {**PoolView.needs, "DELETE": "fleet.delete_pool"}

    def delete(self, request: Request, pk: int) -> Response:
        """Staff: remove a pool that has no workers, and its pins."""
        offers.remove_pool(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


urlpatterns = [
    path("api/v1/pools/<int:pk>", OnePoolView.as_view()),
    path("api/v1/models", OffersView.as_view()),
    path("api/v1/models/<int:pk>", OneOfferView.as_view()),
    path("api/v1/models/<int:pk>/prices", PricesView.as_view()),
    path("api/v1/models/<int:pk>/prices/<int:change_id>", OnePriceView.as_view()),
    path("api/v1/aliases", AliasesView.as_view()),
    path("api/v1/aliases/<path:name>", OneAliasView.as_view()),
    path("api/v1/pins", PinsView.as_view()),
    path("api/v1/pins/<int:pk>", OnePinView.as_view()),
]
