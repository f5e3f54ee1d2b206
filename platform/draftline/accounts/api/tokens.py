"""Making and revoking management tokens. These routes take a person's session, so no token can make another."""

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import tokens
from draftline.accounts.models import ManagementToken
from draftline.accounts.permissions import member_of
from draftline.accounts.roles import Ability
from draftline.core.rest.fields import Names, Shape, StrictShape, in_data, validated

_SCOPES = f"Any of {', '.join(f'`{scope}`' for scope in tokens.Scope)}."


class Token(Shape):
    id = serializers.IntegerField()
    name = serializers.CharField()
    hint = serializers.CharField()
    scopes = Names(help_text=_SCOPES)
    created_by = serializers.CharField(source="created_by.email")
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)


class NewToken(Token):
    secret = serializers.CharField(help_text="Shown this once. Only its hash is stored.")


class TokenToCreate(StrictShape):
    name = serializers.CharField()
    scopes = Names(help_text=_SCOPES)
    expires_at = serializers.DateTimeField(default=None, allow_null=True)


class _Tokens(GenericAPIView[ManagementToken]):
    to_change = Ability.SEE
    serializer_class = Token
    queryset = ManagementToken.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[ManagementToken]:
        return tokens.listed_for(member_of(self.request))


class TokensView(_Tokens, ListAPIView[ManagementToken]):
    """Your management tokens. An owner sees everyone's."""

    @extend_schema(request=TokenToCreate, responses={201: in_data(NewToken)})
    def post(self, request: Request) -> Response:
        """Make a management token, with scopes that your role has."""
        token, secret = tokens.create(member_of(request), **validated(TokenToCreate, request.data))
        made = {"data": {**Token(token).data, "secret": secret}}
        return Response(made, status.HTTP_201_CREATED, headers={"cache-control": "no-store"})


class OneTokenView(_Tokens):
    def delete(self, request: Request, pk: int) -> Response:
        """Revoke a management token, at once."""
        tokens.revoke(self.get_object(), member_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


urlpatterns = [
    path("api/v1/tokens", TokensView.as_view()),
    path("api/v1/tokens/<int:pk>", OneTokenView.as_view()),
]
