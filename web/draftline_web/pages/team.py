"""An organisation's members, its invitations and its audit log."""

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from draftline.accounts import current_organisation
from draftline.accounts.models import AuditEvent, Membership, User
from draftline.accounts.roles import Ability, Role
from draftline.core import links
from draftline.keys import api_keys
from draftline.payments import payers
from draftline.sso import providers
from draftline.teams import invitations, members
from draftline_billing.money import format_usd
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import OnceForm, form_page, noted, refusals_beside, sent, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, FORM, READ, member_page, public_page
from draftline_web.common.viewer import Viewer

ROLES_IN_WORDS = "Developers manage keys and use the playground. Billing manages payments and limits. Owners do all."
_NAMED_KEYS = 5
_IDS = ("key", "grant", "grants", "id")  # they mean nothing on a page


class InviteForm(OnceForm):
    email = forms.EmailField(label="Email address", widget=forms.EmailInput({"autocomplete": "off"}))
    role = forms.ChoiceField(choices=Role.choices, initial=Role.DEVELOPER)


class RoleForm(EditForm):
    role = forms.ChoiceField(choices=Role.choices, help_text=ROLES_IN_WORDS)


@member_page("team/", "team", Ability.SEE, FORM, to_send=Ability.OWN)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form, made = InviteForm(sent(request)), None
    if form.is_valid():
        with refusals_beside(form), transaction.atomic():
            if not form.claim():
                return noted(request, "That invitation was already made. For a new link, invite them again.", "team")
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


@member_page("team/<int:pk>/", "change_role", Ability.OWN, FORM)
def change_role(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    with editing(request, viewer.organisation):
        member = get_object_or_404(viewer.organisation.memberships, pk=pk)
        form, email = RoleForm(sent(request), initial={"role": member.role}), member.user.email
        if form.is_valid():
            with refusals_beside(form, "role"):
                members.set_role(viewer.member, member, form.cleaned_data["role"])
                return succeeded(request, f"{email} now has the role {member.role}.", "team")
    says = _about_their_keys(member, "With the role billing, the keys that they made are revoked")
    if card := payers.card_of(member):
        says += f" With the role developer, their {card} is removed, and auto top-up goes off."
    return form_page(request, form, title=f"Role of {email}", button="Save role", back=reverse("team"), says=says)


@member_page("team/<int:pk>/remove/", "remove_member", Ability.OWN, FORM)
@member_page("team/leave/", "leave", Ability.SEE, FORM)
def remove(request: HttpRequest, viewer: Viewer, pk: int | None = None) -> HttpResponse:
    member = viewer.member if pk is None else get_object_or_404(viewer.organisation.memberships, pk=pk)
    form, name, is_leaving = forms.Form(sent(request)), viewer.organisation.name, member == viewer.member
    if form.is_valid():
        with refusals_beside(form):
            members.remove(viewer.member, member)
            if not is_leaving:
                return succeeded(request, f"{member.user.email} was removed.", "team")
            current_organisation.forget(request)
            return succeeded(request, f"You have left {name}.", "home")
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


@member_page("team/invitations/<int:pk>/cancel/", "cancel_invitation", Ability.OWN, ACT)
def cancel_invitation(request: HttpRequest, viewer: Viewer, pk: int) -> HttpResponse:
    invitations.cancel(viewer.member, invitation := get_object_or_404(viewer.organisation.invitations, pk=pk))
    return succeeded(request, f"The invitation to {invitation.email} is cancelled.", "team")


@public_page("invitations/<str:token>/", "invitation", FORM)
def invitation(request: HttpRequest, token: str) -> HttpResponse:
    found, user = invitations.find(token), request.user if isinstance(request.user, User) else None
    if found and user and request.method == "POST":
        current_organisation.choose(request, member := invitations.accept(found, user))
        return succeeded(request, f"You have joined {member.organisation.name}.", "home")
    provider = found and providers.of_organisation(found.organisation.slug)
    context = {
        "invitation": found,
        "is_theirs": found and user and invitations.is_for(found, user),
        "has_provider": found and provider and provider.serves(found.email),
    }
    response = render(request, "draftline/team/invitation.html", context, status=200 if found else 404)
    response["cache-control"] = "no-store"
    return response


@member_page("team/audit-log/", "audit_log", Ability.OWN, READ)
def audit_log(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    log = page_of(viewer.organisation.events.all(), request)
    rows = [(event, _action_in_words(event), _details_in_words(event)) for event in log.rows]
    return render(request, "draftline/team/audit_log.html", {"log": log, "rows": rows})


def _action_in_words(event: AuditEvent) -> str:
    if event.action == "stored_responses.days_set" and event.details.get("days") is None:
        return "Stored responses switched off and deleted"
    return event.action.replace("sso.", "single sign-on: ").replace(".", " ").replace("_", " ").capitalize()


def _details_in_words(event: AuditEvent) -> str:
    told = ((name, value) for name, value in event.details.items() if name not in _IDS and value != [])
    return "; ".join(f"{_label(name)}: {_value(name, value)}" for name, value in told)


def _label(name: str) -> str:
    return name.removesuffix("nanos").replace("_", " ").strip() or "amount"


def _value(name: str, value: object) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, int) and name.endswith("nanos"):
        return format_usd(value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
