"""OpenAI's Batches API."""

from datetime import datetime, timedelta
from typing import Any

from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import WITH_KEY, key_of
from draftline.batches import batches
from draftline.batches.models import Batch
from draftline.core.errors import DraftlineError
from draftline.core.rest import openai_lists
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, StrictShape, validated
from draftline.files import storing
from draftline.usage import labels
from draftline_billing.money import to_usd

_ONE = "/v1/batches/<str:batch_id>"
_OBJECT = {200: OpenApiTypes.OBJECT}
_WINDOW = "24h"
_MOST_PAIRS, _LONGEST_NAME, _LONGEST_VALUE = 16, 64, 512
_LEAST_SECONDS, _MOST_SECONDS = 3600, int(storing.LONGEST_LIFE.total_seconds())


class NewBatch(StrictShape):
    input_file_id = serializers.CharField()
    endpoint = serializers.CharField(help_text=f"The route of every line: {', '.join(batches.ENDPOINTS)}.")
    completion_window = serializers.ChoiceField(
        [_WINDOW], default=_WINDOW, error_messages={"invalid_choice": f'It must be "{_WINDOW}".'}
    )
    metadata = serializers.DictField(required=False, allow_null=True, help_text="Up to 16 names, each with a text.")
    output_expires_after = serializers.DictField(
        required=False, allow_null=True, help_text='Like `{"anchor": "created_at", "seconds": 3600}`.'
    )


class BatchesQuery(Shape):
    limit = serializers.IntegerField(default=20, min_value=1, max_value=100)
    after = serializers.CharField(required=False, help_text="The `last_id` of the page before.")


@route("POST /v1/batches", WITH_KEY, body=NewBatch, responses=_OBJECT)
def create_batch(request: Request) -> Response:
    """Run a file's requests in spare slots within 24 hours, at a discount. This key pays."""
    given = validated(NewBatch, request.data)
    batch = batches.create(
        key_of(request),
        given["input_file_id"],
        given["endpoint"],
        metadata=_metadata(given.get("metadata")),
        results_life=_life(given.get("output_expires_after")),
        tag=labels.tag_in(request.headers.get(labels.TAG_HEADER, "")),
    )
    return Response(_shown(batch))


@route("GET /v1/batches", WITH_KEY, query=BatchesQuery, responses=_OBJECT, operation_id="v1_batches_list")
def list_batches(request: Request) -> Response:
    """The organisation's batches, the newest first."""
    organisation_id, query = key_of(request).organisation_id, validated(BatchesQuery, request.query_params)
    own = Batch.objects.filter(organisation=organisation_id).order_by("-pk")
    if "after" in query:
        own = own.filter(pk__lt=batches.find(organisation_id, query["after"], param="after").pk)
    return openai_lists.page(own, query["limit"], _shown)


@route(f"GET {_ONE}", WITH_KEY, responses=_OBJECT)
def get_batch(request: Request, batch_id: str) -> Response:
    """A batch's status, its counts and its cost so far, why it waits, and its result files."""
    return Response(_shown(batches.find(key_of(request).organisation_id, batch_id)))


@route(f"POST {_ONE}/cancel", WITH_KEY, responses=_OBJECT)
def cancel_batch(request: Request, batch_id: str) -> Response:
    """Start no more of a batch's lines. Those that are running finish, and what is done is kept."""
    batches.cancel(batch := batches.find(key_of(request).organisation_id, batch_id))
    return Response(_shown(batch))


def _metadata(given: dict[str, Any] | None) -> dict[str, str] | None:
    pairs = (given or {}).items()
    if len(pairs) > _MOST_PAIRS or not all(
        _fits(name, _LONGEST_NAME) and _fits(it, _LONGEST_VALUE) for name, it in pairs
    ):
        message = (
            f"`metadata` takes up to {_MOST_PAIRS} names of up to {_LONGEST_NAME} characters, each with a text of up "
            f"to {_LONGEST_VALUE}, and no NUL."
        )
        raise DraftlineError(message, param="metadata")
    return given


def _fits(text: object, longest: int) -> bool:
    return isinstance(text, str) and len(text) <= longest and "\0" not in text


def _life(given: dict[str, Any] | None) -> timedelta:
    if given is None:
        return storing.LONGEST_LIFE
    anchor, seconds = given.get("anchor", "created_at"), given.get("seconds")
    if anchor != "created_at" or not isinstance(seconds, int) or not _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
        message = f'Give the anchor "created_at", and from {_LEAST_SECONDS:,} to {_MOST_SECONDS:,} `seconds`.'
        raise DraftlineError(message, param="output_expires_after")
    return timedelta(seconds=seconds)


def _shown(batch: Batch) -> dict[str, Any]:
    endings = (Batch.Status.COMPLETED, Batch.Status.FAILED, Batch.Status.EXPIRED, Batch.Status.CANCELLED)
    moments = ("created_at", "expires_at", "in_progress_at", "finalizing_at", "cancelling_at")
    return {
        "id": batch.public_id,
        "object": "batch",
        "endpoint": batch.endpoint,
        "model": batch.model or None,
        "completion_window": _WINDOW,
        "status": batch.status,
        "errors": {"object": "list", "data": batch.errors} if batch.errors else None,
        "input_file_id": batch.input_file_id,
        "output_file_id": batch.output_file_id or None,
        "error_file_id": batch.error_file_id or None,
        **{name: _seconds(getattr(batch, name)) for name in moments},
        **{f"{ending}_at": _seconds(batch.ended_at) if batch.status == ending else None for ending in endings},
        "request_counts": {"total": batch.total, "completed": batch.completed, "failed": batch.failed},
        "usage": {
            "input_tokens": batch.prompt_tokens,
            "input_tokens_details": {"cached_tokens": batch.cached_tokens},
            "output_tokens": batch.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": batch.reasoning_tokens},
            "total_tokens": batch.prompt_tokens + batch.completion_tokens,
            "cost": to_usd(batch.cost_nanos),
        },
        "metadata": batch.metadata,
        "waiting": {"code": batch.waiting_code, "message": batch.waiting_message} if batch.is_waiting else None,
        "seconds_left": batch.seconds_left,
    }


def _seconds(moment: datetime | None) -> int | None:
    return int(moment.timestamp()) if moment else None
