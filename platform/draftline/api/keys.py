from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import keys
from draftline.accounts.models import ApiKey
from draftline.api.authentication import organisation_of, user_of
from draftline.api.fields import Shape, in_data, validated


class Key(serializers.ModelSerializer[ApiKey]):
    class Meta:
        model = ApiKey
        fields = ["id", "name", "hint", "created_at", "revoked_at"]


class NewKey(Key):
    secret = serializers.CharField(help_text="Shown this once. Only its hash is stored.")

    class Meta(Key.Meta):
        fields = [*Key.Meta.fields, "secret"]


class KeyName(Shape):
    name = serializers.CharField()


class _OwnKeys(GenericAPIView[ApiKey]):
    serializer_class = Key
    queryset = ApiKey.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[ApiKey]:
        return organisation_of(self.request).keys.all()


class KeysView(_OwnKeys, ListAPIView[ApiKey]):
    """The organisation's API keys."""

    @extend_schema(request=KeyName, responses={201: in_data(NewKey)})
    def post(self, request: Request) -> Response:
        key, secret = keys.create(organisation_of(request), validated(KeyName, request.data)["name"], user_of(request))
        created = {"data": {**Key(key).data, "secret": secret}}
        return Response(created, status.HTTP_201_CREATED, headers={"cache-control": "no-store"})


class OneKeyView(_OwnKeys):
    @extend_schema(responses=in_data(Key))
    def get(self, request: Request, pk: int) -> Response:
        return Response({"data": Key(self.get_object()).data})

    def delete(self, request: Request, pk: int) -> Response:
        """Revoke a key, at once. Its record and its usage stay."""
        keys.revoke(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)
