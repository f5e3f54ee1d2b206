"""The Webhooks page: an organisation's endpoints, and the delivery log of each."""

from datetime import datetime, timedelta

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.utils import timezone

from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError
from draftline.outbox.models import WebhookEndpoint
from draftline.outbox.webhooks import addresses, deliveries, endpoints, events
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import OnceForm, failed, form_page, noted, refusals_beside, sent, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, FORM, READ, member_page
from draftline_web.common.viewer import Viewer


class EndpointFields(forms.Form):
    url = forms.CharField(
        label="URL",
        help_text="An https address on the public internet.",
        widget=forms.URLInput({"placeholder": "https://example.com/webhooks", "autocomplete": "off"}),
    )
    event_types = forms.MultipleChoiceField(
        label="Events",
        choices=[(kind, f"{meaning} ({kind})") for kind, meaning in events.TYPES.items()],
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="Tick none to get every event, with any that are added later.",
    )

    def clean_url(self) -> str:
        if (typed := str(self.cleaned_data["url"])) == self.initial.get("url"):
            return typed
        try:
            return addresses.check(typed)
        except DraftlineError as refusal:
            raise forms.ValidationError(refusal.message) from None


class NewEndpointForm(EndpointFields, OnceForm):
    pass


class EditEndpointForm(EndpointFields, EditForm):
    checked: EndpointFields  # what was sent, with its URL checked already

    def clean_url(self) -> str:
        if (url := str(self.cleaned_data["url"])) == self.initial["url"]:
            return url
        if "url" in self.checked.errors:
            raise forms.ValidationError(list(self.checked.errors["url"]))
        return str(self.checked.cleaned_data["url"])


class RotateForm(OnceForm):
    overlap_hours = forms.TypedChoiceField(
        label="Events are signed with the old secret too",
        coerce=int,
        choices=[(24, "For a day"), (168, "For a week"), (1, "For an hour"), (0, "No longer")],
        help_text="An overlap gives you time to deploy the new one.",
    )


@member_page("webhooks/", "webhooks", Ability.USE, FORM)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form = NewEndpointForm(sent(request))
    if form.is_valid():
        with refusals_beside(form), transaction.atomic():
            if not form.claim():
                return noted(request, "That endpoint was already added. If you lost its secret, rotate it.", "webhooks")
            endpoint, secret = endpoints.create(
                viewer.member, form.cleaned_data["url"], form.cleaned_data["event_types"]
            )
            return _render(request, viewer, NewEndpointForm(), endpoint, secret)
    return _render(request, viewer, form)


@member_page("webhooks/<int:pk>/", "webhook", Ability.USE, READ)
def log(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    endpoint = _endpoint(viewer, pk)
    listed, soon = page_of(endpoint.deliveries.all(), request), timezone.now() + timedelta(minutes=1)
    context = {
        "endpoint": endpoint,
        "deliveries": listed,
        "rows": [
            (delivery, [each | {"at": datetime.fromisoformat(each["at"])} for each in reversed(delivery.attempts)])
            for delivery in listed.rows
        ],
        "is_moving": any(it.next_attempt_at and it.next_attempt_at < soon for it in listed.rows),
        "kept_days": deliveries.KEPT_FOR.days,
    }
    return render(request, "draftline/webhooks/log.html", context)


@member_page("webhooks/<int:pk>/edit/", "edit_webhook", Ability.USE, FORM)
def edit(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    endpoint = _endpoint(viewer, pk)
    typed = EndpointFields(sent(request), initial={"url": endpoint.url})
    typed.full_clean()  # before the lock, since checking a URL waits for a name server
    with editing(request, endpoint):
        form = EditEndpointForm(sent(request), initial={"url": endpoint.url, "event_types": endpoint.event_types})
        form.checked = typed
        if form.is_valid():
            with refusals_beside(form):
                endpoints.change(endpoint, viewer.member, **form.changes())
                return succeeded(request, "The endpoint is saved.", "webhook", pk)
    return form_page(request, form, title="Edit the endpoint", button="Save", back=reverse("webhook", args=[pk]))


@member_page("webhooks/<int:pk>/pause/", "pause_webhook", Ability.USE, ACT, enabled=False)
@member_page("webhooks/<int:pk>/enable/", "enable_webhook", Ability.USE, ACT, enabled=True)
def switch(request: HttpRequest, viewer: Viewer, pk: int, enabled: bool) -> HttpResponse:
    endpoints.change(_endpoint(viewer, pk), viewer.member, enabled=enabled)
    return succeeded(request, f"The endpoint is {'enabled' if enabled else 'paused'}.", "webhook", pk)


@member_page("webhooks/<int:pk>/rotate/", "rotate_webhook", Ability.USE, FORM)
def rotate(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    endpoint, form = _endpoint(viewer, pk), RotateForm(sent(request))
    if form.is_valid():
        with refusals_beside(form), transaction.atomic():
            if not form.claim():
                return noted(request, "That secret was already rotated. If you lost it, rotate again.", "webhook", pk)
            secret = endpoints.rotate(endpoint, viewer.member, timedelta(hours=form.cleaned_data["overlap_hours"]))
            return _render(request, viewer, NewEndpointForm(), endpoint, secret)
    says, back = f"{endpoint} gets a new secret.", reverse("webhook", args=[pk])
    return form_page(request, form, title="Rotate the secret", button="Rotate secret", back=back, says=says)


@member_page("webhooks/<int:pk>/delete/", "delete_webhook", Ability.USE, ACT)
def delete(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    endpoints.delete(endpoint := _endpoint(viewer, pk), viewer.member)
    return succeeded(request, f"{endpoint} is deleted.", "webhooks")


@member_page("webhooks/<int:pk>/test/", "test_webhook", Ability.USE, ACT)
@member_page("webhooks/<int:pk>/deliveries/<int:delivery_id>/resend/", "resend_webhook", Ability.USE, ACT)
def send(request: HttpRequest, viewer: Viewer, pk: int, delivery_id: int | None = None) -> HttpResponse:
    endpoint = _endpoint(viewer, pk)
    try:
        if delivery_id is None:
            delivery = deliveries.send_test(endpoint)
        else:
            delivery = deliveries.resend(get_object_or_404(endpoint.deliveries, pk=delivery_id))
    except DraftlineError as refusal:
        return failed(request, refusal.message, "webhook", pk)
    return succeeded(request, f"The event {delivery.event_type} is queued. The log shows how it goes.", "webhook", pk)


def _endpoint(viewer: Viewer, pk: int) -> WebhookEndpoint:
    return get_object_or_404(viewer.organisation.webhooks, pk=pk)


def _render(
    request: HttpRequest, viewer: Viewer, form: forms.Form, new: WebhookEndpoint | None = None, secret: str = ""
) -> HttpResponse:
    context = {"form": form, "new": new, "secret": secret, "endpoints": viewer.organisation.webhooks.order_by("-pk")}
    return render(request, "draftline/webhooks/page.html", context)
