"""The Privacy page: keeping prompts and answers, and exporting data."""

from django import forms
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render

from draftline.accounts.roles import Ability
from draftline.core import downloads
from draftline.teams import export as teams_export
from draftline.tuning import consent, deletion, exports, traffic
from draftline.tuning.models import MAX_DAYS
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import refusals_beside, sent, succeeded
from draftline_web.common.routes import ACT, DOWNLOAD, FORM, member_page
from draftline_web.common.viewer import Viewer


class KeepingForm(EditForm):
    days = forms.IntegerField(
        label="Days to keep each request",
        min_value=1,
        max_value=MAX_DAYS,
        help_text=f"From 1 to {MAX_DAYS}. After that it is deleted.",
        error_messages={"required": "Nothing is kept now. To turn this on, give the days."},
        widget=forms.NumberInput({"placeholder": "Such as 30"}),
    )
    shares = forms.BooleanField(label="Also let it train drafters that serve other organisations", required=False)


@member_page("privacy/", "privacy", Ability.SEE, FORM, to_send=Ability.OWN)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    with editing(request, viewer.organisation):
        given = consent.of(viewer.organisation)
        form = KeepingForm(sent(request), initial={"days": given.days, "shares": given.shares})
        if form.is_valid():
            with refusals_beside(form):
                given = consent.record(viewer.organisation, viewer.user, **form.changes())
    if form.is_valid():
        deletion.erase(given)
        return succeeded(request, "Your choice is saved.", "privacy")
    context = {"form": form, "consent": given, "kept": traffic.kept([given]).count()}
    return render(request, "draftline/privacy/page.html", context)


@member_page("privacy/stop/", "privacy_stop", Ability.OWN, ACT)
def stop(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    consent.choose(viewer.organisation, viewer.user, days=None)
    return succeeded(request, "Nothing is kept from now on, and what was kept has been deleted.", "privacy")


@member_page("privacy/delete/", "privacy_delete", Ability.OWN, ACT)
def delete(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    consent.delete_kept(viewer.organisation, viewer.user)
    return succeeded(request, "What was kept has been deleted.", "privacy")


@member_page("privacy/export/", "privacy_export", Ability.OWN, DOWNLOAD)
def export(request: HttpRequest, viewer: Viewer) -> StreamingHttpResponse:
    lines = exports.for_owner(viewer.organisation, viewer.user, "whole")
    return downloads.respond(request, lines, "traffic.jsonl", downloads.JSON_LINES)


@member_page("privacy/export-all/", "export_everything", Ability.OWN, DOWNLOAD)
def export_everything(request: HttpRequest, viewer: Viewer) -> StreamingHttpResponse:
    return downloads.respond(
        request, teams_export.for_owner(viewer.member), teams_export.FILE_NAME, downloads.JSON_LINES
    )
