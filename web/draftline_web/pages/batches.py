"""The Batches page: starting a batch from a file, following and cancelling it, and the organisation's files."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey
from draftline.accounts.roles import Ability
from draftline.batches import batches, reading
from draftline.batches.models import Batch
from draftline.core.errors import DraftlineError
from draftline.files import storing, uploading
from draftline.files.downloading import Download
from draftline.protocol.formats.routes import PATH_FOR
from draftline.protocol.types import EMBEDDING, GENERATION, RERANK
from draftline_web.common.forms import OnceForm, failed, noted, refusals_beside, sent, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, DOWNLOAD, FORM, READ, member_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages.public import offered_to

NEWEST_FILES = 5
FAULTS_SHOWN = 5

_EXAMPLE_BODIES: dict[str, dict[str, Any]] = {
    GENERATION: {"messages": [{"role": "user", "content": "Name a river."}]},
    EMBEDDING: {"input": "A river."},
    RERANK: {"query": "Name a river.", "documents": ["The Nile", "The Alps"]},
}
_BADGES = {
    Batch.Status.VALIDATING: ("Checking the file", ""),
    Batch.Status.IN_PROGRESS: ("Running", "good"),
    Batch.Status.FINALIZING: ("Writing results", "good"),
    Batch.Status.CANCELLING: ("Cancelling", ""),
    Batch.Status.FAILED: ("Failed", "error"),
    Batch.Status.COMPLETED: ("Completed", "good"),
    Batch.Status.EXPIRED: ("Out of time", "warning"),
    Batch.Status.CANCELLED: ("Cancelled", ""),
}


class BatchForm(OnceForm):
    file = forms.FileField(
        label="File of requests",
        allow_empty_file=True,  # the rule refuses it, in the same words as the API
        help_text=f"JSON Lines: up to 50,000 requests, and {uploading.MAX_FILE_BYTES >> 20} MiB.",
        error_messages={"required": "Choose a file."},
        widget=forms.FileInput({"data-most-bytes": uploading.MAX_FILE_BYTES}),
    )
    endpoint = forms.ChoiceField(
        label="Route",
        required=False,
        choices=[("", "As the file says"), *((path, path) for path in batches.ENDPOINTS)],
        help_text="All lines go to one. If they have no url, it is chat.",
    )
    key = forms.ModelChoiceField(
        ApiKey.objects.none(),
        label="Key that pays",
        empty_label=None,
        help_text="Its budget and its allowed models apply.",
        error_messages={"invalid_choice": "That key no longer works. Choose another."},
    )

    def __init__(self, request: HttpRequest, viewer: Viewer) -> None:
        super().__init__(sent(request), request.FILES or None)
        self.keys = credentials.usable().filter(organisation=viewer.organisation, is_playground=False).order_by("-pk")
        self.fields["key"].queryset = self.keys  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Row:
    """A batch as the list shows it."""

    batch: Batch
    stored_ids: Collection[str]  # of the result files that have not expired or been deleted

    @property
    def badge(self) -> tuple[str, str]:
        """Its words and its colour."""
        return ("Waiting", "warning") if self.batch.is_waiting else _BADGES[Batch.Status(self.batch.status)]

    @property
    def was_stopped(self) -> bool:
        """If so, its count of failures includes the lines that never ran."""
        return self.batch.status in (Batch.Status.CANCELLED, Batch.Status.EXPIRED)

    @property
    def time_left(self) -> str:
        if not (seconds := self.batch.seconds_left):
            return ""
        if seconds < 60:
            return "Under a minute left"
        hours, minutes = divmod(math.ceil(seconds / 60), 60)
        if hours >= 24:
            return "Over a day left at this pace"
        return f"About {hours} h {minutes} min left" if hours else f"About {minutes} min left"

    @property
    def faults(self) -> list[dict[str, Any]]:
        return list(self.batch.errors[:FAULTS_SHOWN])

    @property
    def downloads(self) -> list[tuple[str, str]]:
        ids = {"Results": self.batch.output_file_id, "Errors": self.batch.error_file_id}
        return [(label, file_id) for label, file_id in ids.items() if file_id in self.stored_ids]


@member_page("batches/", "batches", Ability.USE, FORM)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form = BatchForm(request, viewer)
    uploading.check_received(request)
    if form.is_valid():
        with refusals_beside(form, "file"):
            if _start(form):
                return succeeded(request, "The file is uploaded. It is checked first, and then it runs.", "batches")
            return noted(request, "That batch was already started.", "batches")
    listed = page_of(Batch.objects.filter(organisation=viewer.organisation), request)
    files = storing.kept(viewer.organisation.pk)
    result_ids = [each for batch in listed.rows for each in (batch.output_file_id, batch.error_file_id)]
    stored_ids = set(files.filter(public_id__in=result_ids).values_list("public_id", flat=True))
    newest_files = list(files.order_by("-pk")[: NEWEST_FILES + 1])
    context = {
        "form": form,
        "why_off": "" if storing.is_on() else storing.WHY_OFF,
        "days": storing.LONGEST_LIFE.days,
        "batches": listed,
        "rows": [Row(batch, stored_ids) for batch in listed.rows],
        "is_running": any(batch.ended_at is None for batch in listed.rows),
        "example": "" if listed.rows else _example_line(request),
        "files": newest_files[:NEWEST_FILES],
        "has_more_files": len(newest_files) > NEWEST_FILES,
    }
    return render(request, "draftline/batches/page.html", context | _quota(viewer))


@member_page("batches/<str:batch_id>/cancel/", "cancel_batch", Ability.USE, ACT)
def cancel(request: HttpRequest, viewer: Viewer, batch_id: str) -> HttpResponse:
    batch = batches.find(viewer.organisation.pk, batch_id)
    try:
        batches.cancel(batch)
    except DraftlineError as refusal:
        return failed(request, refusal.message, "batches")
    return succeeded(request, "The batch is cancelled. The results that it has so far are kept.", "batches")


@member_page("batches/files/", "files", Ability.USE, READ)
def all_files(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    storing.require_on()
    listed = page_of(storing.kept(viewer.organisation.pk), request)
    context = {"page": listed, "files": listed.rows}
    return render(request, "draftline/batches/all_files.html", context | _quota(viewer))


@member_page("batches/files/<str:file_id>/", "download_file", Ability.USE, DOWNLOAD)
def download(request: HttpRequest, viewer: Viewer, file_id: str) -> Download:
    return Download(storing.find(viewer.organisation.pk, file_id))


@member_page("batches/files/<str:file_id>/delete/", "delete_file", Ability.USE, ACT)
def delete(request: HttpRequest, viewer: Viewer, file_id: str) -> HttpResponse:
    storing.delete(file := storing.find(viewer.organisation.pk, file_id))
    return succeeded(request, f"“{file.filename}” is deleted.", "files" if "all" in request.POST else "batches")


def _start(form: BatchForm) -> bool:
    """Store the file and start its batch, unless this form has already. The file is kept only with a batch."""
    key, batch = form.cleaned_data["key"], None
    named = form.cleaned_data["endpoint"] or reading.endpoint_in(form.cleaned_data["file"].file)
    endpoint = named if named in batches.ENDPOINTS else PATH_FOR[GENERATION]
    file = uploading.upload(key.organisation_id, form.cleaned_data["file"])
    try:
        with transaction.atomic():
            if form.claim():
                batch = batches.create(key, file.public_id, endpoint)
    finally:
        if batch is None:
            storing.delete(file)
    return batch is not None


def _quota(viewer: Viewer) -> dict[str, Any]:
    return {"used_bytes": storing.used_bytes(viewer.organisation.pk), "quota_bytes": storing.quota_bytes()}


def _example_line(request: HttpRequest) -> str:
    name, kind = next(((each.model.name, each.traits.kind) for each in offered_to(request)), ("MODEL", GENERATION))
    body = {"model": name, **_EXAMPLE_BODIES[kind]}
    return json.dumps({"custom_id": "first", "method": "POST", "url": PATH_FOR[kind], "body": body})
