"""Staff: organisations and keys that are pinned to a pool."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.actions import ORGANISATION
from draftline.api.authentication import user_of
from draftline.api.fields import Shape, in_data, validated
from draftline.api.staff import OrganisationFilter, StaffOnly, perform, shape_of
from draftline.api.workers import PoolFilter
from draftline.fleet import pins
from draftline.fleet.actions import ADD_PIN
from draftline.fleet.models import Pin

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
