"""OpenAI's Files API."""

from datetime import timedelta
from typing import Any

from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import WITH_KEY, key_of
from draftline.core.rest import openai_lists
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, StrictShape, validated
from draftline.files import storing, uploading
from draftline.files.downloading import Download
from draftline.files.models import File

_ONE = "/v1/files/<str:file_id>"
_ANCHOR, _SECONDS = "expires_after[anchor]", "expires_after[seconds]"
_LONGEST_SECONDS = int(storing.LONGEST_LIFE.total_seconds())


class FileUpload(StrictShape):
    file = serializers.FileField(required=False, help_text="Required. JSON Lines, of at most 200 MiB.")
    purpose = serializers.ChoiceField(
        ["batch"], error_messages={"invalid_choice": "Files here are only for batches, so it must be `batch`."}
    )

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {
            _ANCHOR: serializers.ChoiceField(
                ["created_at"], required=False, error_messages={"invalid_choice": "It must be `created_at`."}
            ),
            _SECONDS: serializers.IntegerField(default=_LONGEST_SECONDS, min_value=3600, max_value=_LONGEST_SECONDS),
        }


class FilesQuery(Shape):
    limit = serializers.IntegerField(default=10_000, min_value=1, max_value=10_000)
    order = serializers.ChoiceField(["asc", "desc"], default="desc")
    purpose = serializers.CharField(required=False, help_text="`batch` or `batch_output`.")
    after = serializers.RegexField(
        f"^{storing.ID_PATTERN}$",
        required=False,
        help_text="The `last_id` of the page before.",
        error_messages={"invalid": "It must be a file's id."},
    )


class FileOut(Shape):
    id = serializers.CharField()
    object = serializers.CharField(help_text="`file`.")
    bytes = serializers.IntegerField()
    created_at = serializers.IntegerField()
    expires_at = serializers.IntegerField()
    filename = serializers.CharField()
    purpose = serializers.CharField(help_text="`batch` or `batch_output`.")
    status = serializers.CharField(help_text="Always `processed`. A file's lines are checked when a batch is made.")


@route("POST /v1/files", WITH_KEY, body={"multipart/form-data": FileUpload}, responses={200: FileOut})
def upload_file(request: Request) -> Response:
    """Upload a file of requests for a batch. It is stored until it expires or is deleted."""
    storing.require_on()
    given = uploading.file_in(request._request)
    form = validated(FileUpload, request._request.POST.dict())
    return Response(_shown(uploading.upload(key_of(request).organisation_id, given, timedelta(seconds=form[_SECONDS]))))


@route("GET /v1/files", WITH_KEY, query=FilesQuery, responses={200: OpenApiTypes.OBJECT}, operation_id="v1_files_list")
def list_files(request: Request) -> Response:
    """The organisation's files: those that it uploaded, and its batches' results."""
    storing.require_on()
    query = validated(FilesQuery, request.query_params)
    is_ascending = query["order"] == "asc"
    files = storing.kept(key_of(request).organisation_id).order_by("public_id" if is_ascending else "-public_id")
    if "purpose" in query:
        files = files.filter(purpose=query["purpose"])
    if after := query.get("after"):
        files = files.filter(public_id__gt=after) if is_ascending else files.filter(public_id__lt=after)
    return openai_lists.page(files, query["limit"], _shown)


@route(f"GET {_ONE}", WITH_KEY, responses={200: FileOut})
def get_file(request: Request, file_id: str) -> Response:
    """A file's name, size and expiry."""
    return Response(_shown(storing.find(key_of(request).organisation_id, file_id)))


@route(f"DELETE {_ONE}", WITH_KEY, responses={200: OpenApiTypes.OBJECT})
def delete_file(request: Request, file_id: str) -> Response:
    """Delete a file, and erase its content."""
    storing.delete(storing.find(key_of(request).organisation_id, file_id))
    return Response({"id": file_id, "object": "file", "deleted": True})


@route(f"GET {_ONE}/content", WITH_KEY, responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
def download_file(request: Request, file_id: str) -> Download:
    """A file's content."""
    return Download(storing.find(key_of(request).organisation_id, file_id))


def _shown(file: File) -> dict[str, Any]:
    return {
        "id": file.public_id,
        "object": "file",
        "bytes": file.size,
        "created_at": int(file.created_at.timestamp()),
        "expires_at": int(file.expires_at.timestamp()),
        "filename": file.filename,
        "purpose": file.purpose,
        "status": "processed",
    }
