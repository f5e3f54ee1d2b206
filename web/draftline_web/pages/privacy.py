"""The Privacy page: storing responses, keeping prompts and answers for tuning, and exporting data."""

from django import forms
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render

from draftline.accounts.roles import Ability
from draftline.core import downloads
from draftline.files import storing
from draftline.stored_responses import stores
from draftline.stored_responses.models import MAX_DAYS as MAX_STORED_DAYS
from draftline.teams import export as teams_export
from draftline.tuning import consent, deletion, exports, traffic
from draftline.tuning.models import MAX_DAYS
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import failed, refusals_beside, sent, succeeded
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


class StoredDaysForm(forms.Form):
    days = forms.IntegerField(
        label="Days to store each response",
        min_value=1,
        max_value=MAX_STORED_DAYS,
        help_text=f"From 1 to {MAX_STORED_DAYS}. If you shorten it, older responses are deleted at once.",
    )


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
    store = stores.of(viewer.organisation.pk)
    context = {
        "form": form,
        "consent": given,
        "kept": traffic.kept([given]).count(),
        "store": store,
        "stored": stores.kept(store).count(),
        "quota_bytes": stores.quota_bytes(),
        "file_days": storing.LONGEST_LIFE.days,
        "days_form": StoredDaysForm(initial={"days": store.days}, auto_id="stored_%s"),
    }
    return render(request, "draftline/privacy/page.html", context)


@member_page("privacy/responses/on/", "responses_on", Ability.OWN, ACT)
def start_storing(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    # Another owner may have switched it on already, with fewer days.
    stores.choose(viewer.member, stores.of(viewer.organisation.pk).days or MAX_STORED_DAYS)
    return succeeded(request, "Responses are stored from now on.", "privacy")


@member_page("privacy/responses/off/", "responses_off", Ability.OWN, ACT)
def stop_storing(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    stores.choose(viewer.member, None)
    return succeeded(request, "No response is stored from now on, and those that were have been deleted.", "privacy")


@member_page("privacy/responses/days/", "responses_days", Ability.OWN, ACT)
def set_stored_days(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    if not (form := StoredDaysForm(request.POST)).is_valid():
        return failed(request, f"Responses can be stored for 1 to {MAX_STORED_DAYS} days.", "privacy")
    if stores.of(viewer.organisation.pk).days is None:
        return failed(request, "“Store responses” has since been switched off, and stays off.", "privacy")
    stores.choose(viewer.member, form.cleaned_data["days"])
    return succeeded(request, "The days are saved.", "privacy")


@member_page("privacy/responses/delete/", "responses_delete", Ability.OWN, ACT)
def delete_stored(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    stores.delete_all(viewer.member)
    return succeeded(request, "Every stored response has been deleted. Later ones are still stored.", "privacy")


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
