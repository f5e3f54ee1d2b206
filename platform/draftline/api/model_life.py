"""Staff: a model's price history and scheduled prices, and aliases."""

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.api.authentication import user_of
from draftline.api.fields import Shape, in_data
from draftline.api.offers import PricesOut
from draftline.api.staff import StaffOnly, perform, shape_of
from draftline.fleet import aliases, price_changes
from draftline.fleet.actions import SCHEDULE_PRICES, SET_ALIAS
from draftline.fleet.models import Alias, Model, PriceChange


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
