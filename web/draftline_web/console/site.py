"""The operator's own site: its name and logo, legal pages, incidents, sign-ups and health."""

from contextlib import AbstractContextManager, nullcontext

from django import forms
from django.db import transaction
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from draftline.accounts.models import User
from draftline.ops.doctor import checklist
from draftline.site import logo, policies, profile
from draftline.site.incidents import POST_INCIDENT, RESOLVE_INCIDENT
from draftline.site.models import Incident, Policy
from draftline.site.policies import PUBLISH_POLICY
from draftline.site.profile import CHANGE_SITE
from draftline_billing.database import exclusive_transaction
from draftline_web.common.forms import succeeded
from draftline_web.common.routes import ACT, FORM, staff_only, staff_page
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


@staff_page("site/", "site", "site.view_profile", FORM)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    if request.method == "POST" and not staff.has_perm(CHANGE_SITE.permission):
        raise staff_only()
    action = CHANGE_SITE.without("sign_ups_paused")
    with _editing(request):
        form = ProfileForm(action, request, ProfileForm.stored(action, profile.read()))
        if form.save(staff):
            return succeeded(request, "The site's details are saved.", "console:site")
    published = {each.kind: each for each in policies.in_force().defer("text").annotate(accepted=Count("acceptances"))}
    legal_pages = [(kind, label, published.get(kind)) for kind, label in Policy.Kind.choices]
    return render(request, "draftline/console/site.html", {"form": form, "legal_pages": legal_pages})


@staff_page("site/logo/remove/", "remove_logo", "site.change_profile", ACT)
def remove_logo(request: HttpRequest, staff: User) -> HttpResponse:
    logo.replace(None, staff)
    return succeeded(request, "The logo is removed.", "console:site")


@staff_page("site/sign-ups/pause/", "pause_sign_ups", "site.change_profile", ACT, paused=True)
@staff_page("site/sign-ups/open/", "open_sign_ups", "site.change_profile", ACT, paused=False)
def switch_sign_ups(request: HttpRequest, staff: User, paused: bool) -> HttpResponse:
    profile.change(staff, sign_ups_paused=paused)
    return succeeded(request, "Sign-ups are paused." if paused else "Sign-ups are open.", "console:site")


@staff_page("site/legal/<str:kind>/", "publish_policy", PUBLISH_POLICY.permission, FORM)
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


@staff_page("site/incidents/new/", "post_incident", POST_INCIDENT.permission, FORM)
def post_incident(request: HttpRequest, staff: User) -> HttpResponse:
    form, back = OnceActionForm(POST_INCIDENT, request), reverse("console:site")
    says, done = "It is a banner on every page until you resolve it. The status page keeps it.", "The banner is up."
    return action_page(request, staff, form, title="Post an incident", says=says, button="Post", done=done, back=back)


@staff_page("site/incidents/<int:pk>/resolve/", "resolve_incident", RESOLVE_INCIDENT.permission, FORM)
def resolve_incident(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    incident, form = get_object_or_404(Incident, pk=pk), ActionForm(RESOLVE_INCIDENT, request)
    page = {"title": "Resolve the incident", "says": incident.message, "button": "Resolve"}
    return action_page(request, staff, form, incident, done="The banner is down.", back=reverse("console:site"), **page)


def _editing(request: HttpRequest) -> AbstractContextManager[None]:
    """Like `editing`, but with a named lock, for records that may have no row yet."""
    return exclusive_transaction(profile.LOCK) if request.method == "POST" else nullcontext()


@staff_page("health/", "health", "site.view_profile", FORM)
def health(request: HttpRequest, staff: User) -> HttpResponse:
    """The checks of `draftline doctor`. They take seconds, so the page asks for them once it has loaded."""
    findings = checklist.run() if request.method == "POST" else []
    context = {"findings": findings, "failed": sum(each.state == "failed" for each in findings)}
    return render(request, "draftline/console/health.html", context)
