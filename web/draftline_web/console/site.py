"""The operator's own site: its name and logo, its legal pages, incidents, and pausing sign-ups."""

from contextlib import AbstractContextManager, nullcontext

from django import forms
from django.contrib import messages
from django.db import transaction
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from draftline.accounts.models import User
from draftline.site import logo, policies, profile
from draftline.site.incidents import POST_INCIDENT, RESOLVE_INCIDENT
from draftline.site.models import Incident, Policy
from draftline.site.policies import PUBLISH_POLICY
from draftline.site.profile import CHANGE_SITE
from draftline_billing.database import exclusive_transaction
from draftline_web.console.access import ACT, FORM, refusal, staff_who
from draftline_web.console.forms import ActionForm, OnceActionForm, action_page


class ProfileForm(ActionForm):
    field_order = ["name", "support_email", "logo"]

    logo = forms.FileField(
        required=False,
        help_text=f"PNG, JPEG, WebP or GIF, of up to {logo.MOST_BYTES >> 20} MiB.",
        widget=forms.FileInput({"accept": ".png,.jpg,.jpeg,.webp,.gif", "data-most-bytes": logo.MOST_BYTES}),
    )

    def run(self, staff: User, *subject: object) -> None:
        with transaction.atomic():
            if uploaded := self.cleaned_data.pop("logo"):
                logo.replace(uploaded.read(), staff)
            super().run(staff)


@staff_who("site.view_profile", FORM)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    if request.method == "POST" and not staff.has_perm(CHANGE_SITE.permission):
        raise refusal()
    action = CHANGE_SITE.without("sign_ups_paused")
    with _editing(request):
        form = ProfileForm(action, request, ProfileForm.stored(action, profile.read()))
        if form.save(staff):
            return _done(request, "The site's details are saved.")
    published = {each.kind: each for each in policies.in_force().defer("text").annotate(accepted=Count("acceptances"))}
    legal_pages = [(kind, label, published.get(kind)) for kind, label in Policy.Kind.choices]
    return render(request, "draftline/console/site.html", {"form": form, "legal_pages": legal_pages})


@staff_who("site.change_profile", ACT)
def remove_logo(request: HttpRequest, staff: User) -> HttpResponse:
    logo.replace(None, staff)
    return _done(request, "The logo is removed.")


@staff_who("site.change_profile", ACT)
def switch_sign_ups(request: HttpRequest, staff: User, paused: bool) -> HttpResponse:
    profile.change(staff, sign_ups_paused=paused)
    return _done(request, "Sign-ups are paused." if paused else "Sign-ups are open.")


@staff_who(PUBLISH_POLICY.permission, FORM)
def publish(request: HttpRequest, staff: User, kind: str) -> HttpResponse:
    if kind not in Policy.Kind.values:
        raise Http404
    with _editing(request):
        last = policies.in_force().filter(kind=kind).first()
        form = ActionForm(PUBLISH_POLICY.only("text"), request, {"text": last and last.text})
        form.fields["text"].widget.attrs["rows"] = 18
        return action_page(
            request,
            staff,
            form,
            kind,
            title=Policy.Kind(kind).label,
            says="A change makes a new version. Earlier ones stay, with a record of who accepted them.",
            button="Publish",
            done="{} is published.".format,
            back=reverse("console:site"),
        )


@staff_who(POST_INCIDENT.permission, FORM)
def post_incident(request: HttpRequest, staff: User) -> HttpResponse:
    form, back = OnceActionForm(POST_INCIDENT, request), reverse("console:site")
    says, done = "It is a banner on every page until you resolve it. The status page keeps it.", "The banner is up."
    return action_page(request, staff, form, title="Post an incident", says=says, button="Post", done=done, back=back)


@staff_who(RESOLVE_INCIDENT.permission, FORM)
def resolve_incident(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    incident, form = get_object_or_404(Incident, pk=pk), ActionForm(RESOLVE_INCIDENT, request)
    page = {"title": "Resolve the incident", "says": incident.message, "button": "Resolve"}
    return action_page(request, staff, form, incident, done="The banner is down.", back=reverse("console:site"), **page)


def _editing(request: HttpRequest) -> AbstractContextManager[None]:
    """As `editing`, for records that may have no row yet."""
    return exclusive_transaction(profile.LOCK) if request.method == "POST" else nullcontext()


def _done(request: HttpRequest, message: str) -> HttpResponse:
    messages.success(request, message)
    return redirect("console:site")
