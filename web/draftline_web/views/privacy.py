from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from draftline.accounts import roles
from draftline.accounts.roles import Ability
from draftline.core import downloads
from draftline.teams import export as teams_export
from draftline.tuning import consent, erasing, exchanges, exports
from draftline.tuning.models import MAX_DAYS
from draftline_web.editing import EditForm, editing
from draftline_web.forms import refusals_beside, sent
from draftline_web.viewer import Viewer, members_who, signed_in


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


@require_http_methods(["GET", "HEAD", "POST"])
@signed_in
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    if request.method == "POST":
        roles.require(viewer.member, Ability.OWN)
    with editing(request, viewer.organisation):
        given = consent.of(viewer.organisation)
        form = KeepingForm(sent(request), initial={"days": given.days, "shares": given.shares})
        if form.is_valid():
            with refusals_beside(form, None):
                given = consent.record(viewer.organisation, viewer.user, **form.changes())
    if form.is_valid():
        erasing.erase(given)
        messages.success(request, "Your choice is saved.")
        return redirect("privacy")
    context = {"form": form, "consent": given, "kept": exchanges.kept([given]).count()}
    return render(request, "draftline/privacy/page.html", context)


@require_POST
@members_who(Ability.OWN)
def stop(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    consent.choose(viewer.organisation, viewer.user, days=None)
    messages.success(request, "Nothing is kept from now on, and what was kept has been deleted.")
    return redirect("privacy")


@require_POST
@members_who(Ability.OWN)
def delete(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    consent.delete_kept(viewer.organisation, viewer.user)
    messages.success(request, "What was kept has been deleted.")
    return redirect("privacy")


@require_GET
@members_who(Ability.OWN)
def export(request: HttpRequest, viewer: Viewer) -> StreamingHttpResponse:
    lines = exports.for_owner(viewer.organisation, viewer.user, "whole")
    return downloads.respond(request, lines, "traffic.jsonl", downloads.JSON_LINES)


@require_GET
@members_who(Ability.OWN)
def export_everything(request: HttpRequest, viewer: Viewer) -> StreamingHttpResponse:
    return downloads.respond(
        request, teams_export.for_owner(viewer.member), teams_export.FILE_NAME, downloads.JSON_LINES
    )
