"""Staff: the models on offer, their prices and their pools."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.api.authentication import user_of
from draftline.api.fields import Names, Shape, Usd, in_data
from draftline.api.staff import StaffOnly, perform, shape_of
from draftline.fleet import offers, overview
from draftline.fleet.actions import ADD_MODEL, CHANGE_MODEL
from draftline.fleet.models import Model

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
    queryset = overview.models()

    def paginate_queryset(self, queryset: Any) -> list[Any]:
        return overview.of_models(super().paginate_queryset(queryset) or [])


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
        return Response({"data": OfferOut(*overview.of_models([self.get_object()])).data})

    @extend_schema(request=shape_of(CHANGE_MODEL), responses=in_data(OfferOut))
    def patch(self, request: Request, pk: int) -> Response:
        """Staff: change the terms that are given, and keep the others."""
        perform(CHANGE_MODEL, request, self.get_object())
        return self.get(request, pk)

    def delete(self, request: Request, pk: int) -> Response:
        """Staff: stop offering a model. Its pools and its receipts stay."""
        offers.remove_model(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)
