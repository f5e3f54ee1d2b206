"""The routes that marketplaces call."""

from typing import Annotated

from msgspec import Meta
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import WITH_KEY, key_of
from draftline.core import json_codec
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Names, Shape
from draftline.marketplaces import hugging_face, openrouter
from draftline.marketplaces.hugging_face import MAX_REQUEST_IDS

_RequestIds = Annotated[list[str], Meta(max_length=MAX_REQUEST_IDS)]


class OpenRouterModels(Shape):
    data = serializers.ListField(  # type: ignore[assignment]
        child=serializers.DictField(), help_text=f"In version {openrouter.SCHEMA_VERSION} of its provider schema."
    )


class RequestsToCost(Shape):
    requestIds = Names(max_length=MAX_REQUEST_IDS, help_text="Each is a response's `x-request-id`, or its `id`.")


class RequestCost(Shape):
    requestId = serializers.CharField()
    costNanoUsd = serializers.IntegerField()


class RequestCosts(Shape):
    requests = RequestCost(many=True, help_text="A request that is unknown or still running is left out.")


@route("GET /v1/marketplaces/openrouter/models", WITH_KEY, responses=OpenRouterModels)
def list_openrouter_models(request: Request) -> Response:
    """The models that this key may use, in OpenRouter's provider schema."""
    return Response({"data": openrouter.models_for(key_of(request))})


@route("POST /v1/marketplaces/huggingface/costs", WITH_KEY, body=RequestsToCost, responses=RequestCosts)
def list_costs(request: Request) -> Response:
    """What each of these requests cost, in the form that Hugging Face asks of a provider."""
    # The shapes only describe this route. They would take many times as long over 10,000 ids.
    ids = json_codec.convert(dict(request.data).get("requestIds"), _RequestIds, "requestIds")
    costs = hugging_face.costs_nanos(key_of(request).organisation, ids)
    return Response({"requests": [{"requestId": each, "costNanoUsd": nanos} for each, nanos in costs.items()]})
