"""Making, choosing and renaming one's organisations."""

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from draftline.accounts import current_organisation, organisations
from draftline.accounts.roles import Ability
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import OnceForm, form_page, refusals_beside, sent
from draftline_web.common.routes import ACT, FORM, member_page
from draftline_web.common.viewer import Viewer


class NameForm(OnceForm):
    name = forms.CharField(max_length=100, widget=forms.TextInput({"autocomplete": "organization"}))


class RenameForm(EditForm):
    name = NameForm.declared_fields["name"]


@member_page("organisations/new/", "new_organisation", Ability.SEE, FORM, is_personal=True)
def create(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form = NameForm(sent(request))
    if form.is_valid():
        with refusals_beside(form), transaction.atomic():
            if form.claim():
                made = organisations.create_for(viewer.user, form.cleaned_data["name"])
                current_organisation.choose(request, made.memberships.get())
                messages.success(request, f"You are now in {made.name}.")
            return redirect("team")
    says = "It has a balance, keys and members of its own."
    return form_page(request, form, title="New organisation", button="Create", back=reverse("home"), says=says)


@member_page("organisations/<slug:slug>/choose/", "choose_organisation", Ability.SEE, ACT, is_personal=True)
def choose(request: HttpRequest, viewer: Viewer, slug: str) -> HttpResponse:
    visible = viewer.user.memberships.filter(pk__in=[each.pk for each in (*viewer.memberships, *viewer.locked)])
    current_organisation.choose(request, get_object_or_404(visible, organisation__slug=slug))
    return redirect("home")


@member_page("team/rename/", "rename", Ability.OWN, FORM)
def rename(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    with editing(request, viewer.organisation):
        form = RenameForm(sent(request), initial={"name": viewer.organisation.name})
        if form.is_valid():
            with refusals_beside(form, "name"):
                organisations.rename(viewer.organisation, form.cleaned_data["name"], viewer.user)
                return redirect("team")
    return form_page(request, form, title="Rename the organisation", button="Save name", back=reverse("team"))
