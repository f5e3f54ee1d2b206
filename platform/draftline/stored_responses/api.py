"""The routes for one stored response, as OpenAI has them, and an organisation's for its whole store."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import MEMBER, OWNER, WITH_KEY, key_of, member_of, organisation_of
from draftline.core import request_ids
from draftline.core.errors import DraftlineError, not_found, unsupported
from draftline.core.request_ids import ResponseId
from draftline.core.rest import openai_lists
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, StrictShape, validated
from draftline.protocol.types import Json
from draftline.stored_responses import history, stores
from draftline.stored_responses.models import MAX_DAYS
from draftline.stored_responses.turns import Gone, Reader, TooLarge

_ONE = "/v1/responses/<str:response_id>"
_OBJECT = {200: OpenApiTypes.OBJECT}


class ItemsQuery(Shape):
    limit = serializers.IntegerField(default=20, min_value=1, max_value=100)
    order = serializers.ChoiceField(["asc", "desc"], default="desc")
    after = serializers.CharField(required=False, help_text="The `last_id` of the page before.")


class StoreChoice(StrictShape):
    days = serializers.IntegerField(
        min_value=1, max_value=MAX_DAYS, allow_null=True, help_text="null stops storing, and deletes what is stored."
    )


class StoreOut(Shape):
    days = serializers.IntegerField(allow_null=True)
    responses = serializers.IntegerField(help_text="How many are stored now.")
    size_bytes = serializers.IntegerField()
    quota_bytes = serializers.IntegerField()


@route(f"GET {_ONE}", WITH_KEY, responses=_OBJECT)
def get_response(request: Request, response_id: str) -> HttpResponse:
    """A stored response, as it was sent."""
    if request.query_params.get("stream", "false") != "false":
        raise unsupported("stream", "A stored response cannot be streamed again. Leave `stream` out.")
    with _reading(request, response_id) as (reader, its_id):
        return HttpResponse(reader.response(its_id), content_type="application/json")


@route(f"DELETE {_ONE}", WITH_KEY, responses=_OBJECT)
def delete_response(request: Request, response_id: str) -> Response:
    """Delete a stored response. No conversation can then go on through it."""
    with _reading(request, response_id) as (reader, its_id):
        reader.delete(its_id)
    return Response({"id": response_id, "object": "response", "deleted": True})


@route(f"GET {_ONE}/input_items", WITH_KEY, query=ItemsQuery, responses=_OBJECT)
def list_input(request: Request, response_id: str) -> Response:
    """The items that a stored response was given, with those of its conversation's earlier turns."""
    filters = request.query_params.copy()
    for name in ("include", "include[]"):  # every field is always there
        filters.pop(name, None)
    query = validated(ItemsQuery, filters)
    with _reading(request, response_id) as (reader, its_id):
        items = history.input_of(reader, its_id)[:: 1 if query["order"] == "asc" else -1]
    if "after" in query:
        # The last with that id, or paging through an item that was sent twice would never end.
        if (at := max((at for at, item in enumerate(items) if item["id"] == query["after"]), default=None)) is None:
            raise DraftlineError("`after` names no item in this list.", param="after")
        items = items[at + 1 :]
    return openai_lists.page(items, query["limit"], _listed)


@route("GET /api/v1/stored-responses", MEMBER, shows=StoreOut)
def get_store(request: Request) -> dict[str, Any]:
    """How long the organisation's responses are stored, and the room that they take."""
    store = stores.of(organisation_of(request).pk)
    sizes = {"size_bytes": store.size, "quota_bytes": stores.quota_bytes()}
    return {"days": store.days, "responses": stores.kept(store).count(), **sizes}


@route("PUT /api/v1/stored-responses", OWNER, body=StoreChoice, shows=StoreOut)
def set_store(request: Request) -> Any:
    """Owners: choose how long responses are stored, or that none is."""
    stores.choose(member_of(request), **validated(StoreChoice, request.data))
    return get_store(request)


@route("DELETE /api/v1/stored-responses", OWNER)
def empty_store(request: Request) -> None:
    """Owners: delete every stored response. Later ones are still stored."""
    stores.delete_all(member_of(request))


@contextmanager
def _reading(request: Request, response_id: str) -> Iterator[tuple[Reader, ResponseId]]:
    """A reader for the caller's organisation, and the id's parts. What it cannot read is answered for."""
    reader = Reader(key_of(request).organisation_id)
    its_id = (response_id.startswith("resp_") and request_ids.parse(response_id)) or ResponseId("none")
    try:
        yield reader, its_id
    except TooLarge:
        raise history.too_large("response_id") from None
    except Gone as gone:
        cause = history.NOT_THERE if gone.its_id == its_id else history.BROKEN
        if reader.store.days is None:
            cause = stores.why_off(settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/"))
        raise not_found(f"The response was not found. {cause}", param="response_id") from None


def _listed(item: Json) -> Json:
    """An item in the full form that OpenAI lists, where a request may use a shorter one."""
    item = {"status": "completed", **item, "type": item.get("type") or "message"}
    if item["type"] != "message":
        return item
    is_output, content = item.get("role") == "assistant", item.get("content") or []
    form = {"type": "output_text", "annotations": [], "logprobs": []} if is_output else {"type": "input_text"}
    parts = content if isinstance(content, list) else [content]
    return {**item, "content": [{**form, "text": part} if isinstance(part, str) else part for part in parts]}
