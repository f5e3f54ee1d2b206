"""The routes for webhook endpoints and their deliveries."""

from datetime import timedelta
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import MemberAccess, member_of, organisation_of
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Names, Shape, StrictShape, validated
from draftline.outbox.models import WebhookDelivery, WebhookEndpoint
from draftline.outbox.webhooks import addresses, deliveries, endpoints, events

_HOUR = timedelta(hours=1)
_ONE = "/api/v1/webhooks/<int:pk>"
_READS = MemberAccess(Ability.USE, (Scope.WEBHOOKS_READ, Scope.WEBHOOKS_WRITE))
_CHANGES = MemberAccess(Ability.USE, (Scope.WEBHOOKS_WRITE,))
_TYPES = f"Any of: {', '.join(events.TYPES)}. Empty means every type, with any that are added later."


class Webhook(Shape):
    id = serializers.IntegerField()
    url = serializers.CharField()
    event_types = Names(help_text=_TYPES)
    enabled = serializers.BooleanField()
    disabled_for = serializers.CharField(help_text="Why this site switched it off. Empty if it did not.")
    failing_since = serializers.DateTimeField(allow_null=True, help_text="null unless its last attempt failed.")
    old_secret_ends_at = serializers.DateTimeField(allow_null=True, help_text="The end of its last rotation's overlap.")
    created_at = serializers.DateTimeField()


class WebhookWithSecret(Webhook):
    secret = serializers.CharField(help_text="Shown this once.")


class WebhookToCreate(StrictShape):
    url = serializers.CharField(help_text="An `https` URL at a public address.")
    event_types = Names(required=False, help_text=_TYPES)

    def validate_url(self, typed: str) -> addresses.Address:
        return addresses.check(typed)


class WebhookChanges(WebhookToCreate):
    url = serializers.CharField(required=False)
    enabled = serializers.BooleanField(required=False, help_text="While it is false, the endpoint's events wait.")


class WebhookRotation(StrictShape):
    overlap_hours = serializers.IntegerField(
        default=24,
        min_value=0,
        max_value=endpoints.MAX_OVERLAP // _HOUR,
        help_text="For how long events are signed with the old secret too.",
    )


class WebhookAttempt(Shape):
    at = serializers.DateTimeField()
    status_code = serializers.IntegerField(allow_null=True)
    duration_ms = serializers.IntegerField()
    error = serializers.CharField(allow_null=True)


class Delivery(Shape):
    id = serializers.IntegerField()
    event = serializers.SerializerMethodField(help_text="The body that is sent.")
    status = serializers.CharField(help_text=f"One of: {', '.join(WebhookDelivery.Status.values)}.")
    attempts = WebhookAttempt(many=True, help_text="The latest, oldest first.")
    next_attempt_at = serializers.DateTimeField(allow_null=True)
    created_at = serializers.DateTimeField()

    def get_event(self, delivery: WebhookDelivery) -> dict[str, Any]:
        return msgspec.json.decode(delivery.body, type=dict[str, msgspec.Raw])  # so amounts keep their digits


class DeliveryFilter(Shape):
    status = serializers.ChoiceField(WebhookDelivery.Status.values, required=False)


@route("GET /api/v1/webhooks", _READS, lists=Webhook)
def list_webhooks(request: Request) -> QuerySet[WebhookEndpoint]:
    """The organisation's webhook endpoints."""
    return organisation_of(request).webhooks.all()


@route("POST /api/v1/webhooks", _CHANGES, body=WebhookToCreate, shows=WebhookWithSecret, status=201)
def create_webhook(request: Request) -> Response:
    """Add a webhook endpoint."""
    return _with_secret(*endpoints.create(member_of(request), **validated(WebhookToCreate, request.data)), status=201)


@route(f"GET {_ONE}", _READS, shows=Webhook)
def get_webhook(request: Request, pk: int) -> WebhookEndpoint:
    """One webhook endpoint."""
    return get_object_or_404(list_webhooks(request), pk=pk)


@route(f"PATCH {_ONE}", _CHANGES, body=WebhookChanges, shows=Webhook)
def change_webhook(request: Request, pk: int) -> WebhookEndpoint:
    """Change an endpoint's URL or event types, or pause or enable it."""
    endpoint = get_webhook(request, pk)
    endpoints.change(endpoint, member_of(request), **validated(WebhookChanges, request.data))
    return endpoint


@route(f"DELETE {_ONE}", _CHANGES)
def delete_webhook(request: Request, pk: int) -> None:
    """Delete an endpoint, with its log and the events that wait for it."""
    endpoints.delete(get_webhook(request, pk), member_of(request))


@route(f"POST {_ONE}/rotate", _CHANGES, body=WebhookRotation, shows=WebhookWithSecret)
def rotate_webhook(request: Request, pk: int) -> Response:
    """Give an endpoint a new secret."""
    endpoint, overlap = get_webhook(request, pk), validated(WebhookRotation, request.data)["overlap_hours"] * _HOUR
    return _with_secret(endpoint, endpoints.rotate(endpoint, member_of(request), overlap))


@route(f"POST {_ONE}/test", _CHANGES, shows=Delivery, status=202)
def send_test(request: Request, pk: int) -> WebhookDelivery:
    """Queue a test event for an endpoint. Its outcome appears among the deliveries."""
    return deliveries.send_test(get_webhook(request, pk))


@route(f"GET {_ONE}/deliveries", _READS, query=DeliveryFilter, lists=Delivery)
def list_deliveries(request: Request, pk: int) -> QuerySet[WebhookDelivery]:
    """An endpoint's deliveries with their attempts, newest first."""
    return get_webhook(request, pk).deliveries.filter(**validated(DeliveryFilter, request.query_params))


@route(f"POST {_ONE}/deliveries/<int:delivery_id>/resend", _CHANGES, shows=Delivery, status=202)
def resend(request: Request, pk: int, delivery_id: int) -> WebhookDelivery:
    """Send an event again, with the same `webhook-id`."""
    return deliveries.resend(get_object_or_404(get_webhook(request, pk).deliveries, pk=delivery_id))


def _with_secret(endpoint: WebhookEndpoint, secret: str, status: int = 200) -> Response:
    return Response({"data": {**Webhook(endpoint).data, "secret": secret}}, status)
