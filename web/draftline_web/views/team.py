"""An organisation's members, its invitations and its audit log."""

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from draftline.accounts import current_organisation, roles
from draftline.accounts.models import Membership
from draftline.accounts.roles import Ability, Role
from draftline.core import links
from draftline.keys import api_keys
from draftline.payments import payers
from draftline.teams import invitations, members
from draftline_web import events
from draftline_web.editing import EditForm, editing
from draftline_web.forms import OnceForm, form_page, refusals_beside, sent
from draftline_web.paging import page_of
from draftline_web.viewer import Viewer, members_who, signed_in, viewer_of

ROLES_IN_WORDS = "Developers manage keys and use the playground. Billing manages payments and limits. Owners do all."
_NAMED_KEYS = 5


class InviteForm(OnceForm):
    email = forms.EmailField(label="Email address", widget=forms.EmailInput({"autocomplete": "off"}))
    role = forms.ChoiceField(choices=Role.choices, initial=Role.DEVELOPER)


class RoleForm(EditForm):
    role = forms.ChoiceField(choices=Role.choices, help_text=ROLES_IN_WORDS)


@require_http_methods(["GET", "HEAD", "POST"])
@signed_in
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form, made = InviteForm(sent(request)), None
    if form.is_bound:
        roles.require(viewer.member, Ability.OWN)
    if form.is_valid():
        with refusals_beside(form, None), transaction.atomic():
            if not form.claim():
                messages.info(request, "That invitation was already made. For a new link, invite them again.")
                return redirect("team")
            email, role = form.cleaned_data["email"], form.cleaned_data["role"]
            made = invitations.create(viewer.member, email, role, links.site(request))
    context = {
        "form": InviteForm() if made else form,
        "made": made,
        "was_mailed": made and invitations.send(made),
        "members": viewer.organisation.memberships.select_related("user").order_by("pk"),
        "invitations": viewer.organisation.invitations.order_by("-pk") if viewer.may["own"] else [],
        "roles_in_words": ROLES_IN_WORDS,
    }
    return render(request, "draftline/team/page.html", context)


@require_http_methods(["GET", "HEAD", "POST"])
@members_who(Ability.OWN)
def change_role(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    with editing(request, viewer.organisation):
        member = get_object_or_404(viewer.organisation.memberships, pk=pk)
        form, email = RoleForm(sent(request), initial={"role": member.role}), member.user.email
        if form.is_valid():
            with refusals_beside(form, "role"):
                members.set_role(viewer.member, member, form.cleaned_data["role"])
                messages.success(request, f"{email} now has the role {member.role}.")
                return redirect("team")
    says = _about_their_keys(member, "With the role billing, the keys that they made are revoked")
    if card := payers.card_of(member):
        says += f" With the role developer, their {card} is removed, and auto top-up goes off."
    return form_page(request, form, title=f"Role of {email}", button="Save role", back=reverse("team"), says=says)


@require_http_methods(["GET", "HEAD", "POST"])
@members_who(Ability.OWN)
def remove(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    member = get_object_or_404(viewer.organisation.memberships, pk=pk)
    return _removal(request, viewer, member)


@require_http_methods(["GET", "HEAD", "POST"])
@signed_in
def leave(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    return _removal(request, viewer, viewer.member)


def _removal(request: HttpRequest, viewer: Viewer, member: Membership) -> HttpResponse:
    form, name, is_leaving = forms.Form(sent(request)), viewer.organisation.name, member == viewer.member
    if form.is_valid():
        with refusals_beside(form, None):
            members.remove(viewer.member, member)
            if is_leaving:
                current_organisation.forget(request)
            messages.success(request, f"You have left {name}." if is_leaving else f"{member.user.email} was removed.")
            return redirect("home" if is_leaving else "team")
    title, button = (f"Leave {name}?", "Leave") if is_leaving else (f"Remove {member.user.email}?", "Remove")
    revoked = _about_their_keys(member, f"The keys that {'you' if is_leaving else 'they'} made are revoked")
    says = f"Access ends at once. {revoked}"
    if card := payers.card_of(member):
        says += f" {'Your' if is_leaving else 'Their'} {card} is removed, and auto top-up goes off."
    return form_page(request, form, title=title, button=button, back=reverse("team"), says=says, is_grave=True)


def _about_their_keys(member: Membership, what_happens: str) -> str:
    theirs = api_keys.listed(member.organisation).filter(created_by=member.user, revoked_at=None).order_by("pk")
    if not (names := [f"“{name}”" for name in theirs.values_list("name", flat=True)]):
        return ""
    more = f" and {len(names) - _NAMED_KEYS} more" if len(names) > _NAMED_KEYS else ""
    return f"{what_happens}: {', '.join(names[:_NAMED_KEYS])}{more}. To keep one, another member rotates it first."


@require_POST
@members_who(Ability.OWN)
def cancel_invitation(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    invitations.cancel(viewer.member, invitation := get_object_or_404(viewer.organisation.invitations, pk=pk))
    messages.success(request, f"The invitation to {invitation.email} is cancelled.")
    return redirect("team")


@require_http_methods(["GET", "HEAD", "POST"])
def invitation(request: HttpRequest, token: str) -> HttpResponse:
    found, viewer = invitations.find(token), viewer_of(request)
    if found and viewer and request.method == "POST":
        current_organisation.choose(request, member := invitations.accept(found, viewer.user))
        messages.success(request, f"You have joined {member.organisation.name}.")
        return redirect("home")
    context = {"invitation": found, "is_theirs": found and viewer and invitations.is_for(found, viewer.user)}
    response = render(request, "draftline/team/invitation.html", context, status=200 if found else 404)
    response["cache-control"] = "no-store"
    return response


@require_safe
@members_who(Ability.OWN)
def audit_log(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    log = page_of(viewer.organisation.events.all(), request)
    rows = [(event, events.what(event), events.details(event)) for event in log.rows]
    return render(request, "draftline/team/audit_log.html", {"log": log, "rows": rows})
