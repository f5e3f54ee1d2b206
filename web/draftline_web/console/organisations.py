"""Finding an organisation, and what staff can do for it or to it."""

from typing import Any

from django import forms
from django.db.models import Prefetch, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from draftline.accounts import suspension, tiers
from draftline.accounts.models import ApiKey, Membership, Organisation, User
from draftline.accounts.organisations import RENAME_ORGANISATION, SET_LIMITS
from draftline.accounts.suspension import SUSPEND
from draftline.catalogue import pins
from draftline.catalogue.models import Pin
from draftline.catalogue.pins import ADD_PIN
from draftline.contracts import prices
from draftline.credit import adjustments
from draftline.credit.adjustments import GRANT, REFUND, REVOKE
from draftline.fleet.rent import report
from draftline.invoices import collecting
from draftline.keys import api_keys
from draftline.reports import search
from draftline_billing.ledger import charges, grants, wallets
from draftline_billing.models import Grant
from draftline_billing.money import format_usd
from draftline_web.common.forms import OnceForm, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, FORM, READ, staff_page
from draftline_web.console.forms import ActionForm, action_page, edit_page

MOST_INVOICES = 24


class SearchForm(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=254)


class GrantForm(ActionForm, OnceForm):
    field_by_code = {"invalid_request": "reason", "invalid_expiry": "expires_at"}

    def changes(self) -> dict[str, Any]:
        return super().changes() | {"key": self.cleaned_data["once"].hex}


@staff_page("organisations/", "organisations", "accounts.view_organisation", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    found = Organisation.objects.select_related("wallet").prefetch_related(owners_at(""))
    form = search_form(request, "A name, a slug or a member's address")
    if text := form.cleaned_data.get("q"):
        by_member = Membership.objects.filter(user__email__icontains=text).values("organisation")
        found = found.filter(Q(name__icontains=text) | Q(slug__icontains=text) | Q(pk__in=by_member))
    return render(request, "draftline/console/organisations.html", {"form": form, "found": page_of(found, request)})


@staff_page("organisations/<int:pk>/", "organisation", "accounts.view_organisation", READ)
def one(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    organisation, form = get_object_or_404(Organisation, pk=pk), search_form(request, "A request's id, or a user")
    wallet = wallets.read(organisation.wallet_id)
    context = {
        "organisation": organisation,
        "wallet": wallet,
        "rate_limits": tiers.summary_for(organisation),
        "members": organisation.memberships.select_related("user").order_by("pk"),
        "form": form,
        "keys": organisation.keys.filter(revoked_at=None).order_by("-pk"),
        "pins": organisation.pins.select_related("pool", "key").order_by("pk"),
        "contracts": [(each, prices.in_words(each)) for each in prices.of(organisation)],
        "grants": _grants_of(organisation, wallet),
        "rented": report.pools_of(organisation),
        "invoices": collecting.every().filter(wallet=organisation.wallet_id)[:MOST_INVOICES],
    }
    if staff.has_perm("usage.view_receipt"):
        log = page_of(search.matching(organisation, search.Search(form.cleaned_data.get("q", ""))), request)
        context |= {"log": log, "refunded": charges.refunded(each.request_id for each in log.rows)}
    return render(request, "draftline/console/organisation.html", context)


@staff_page("organisations/<int:pk>/grant/", "grant", GRANT.permission, FORM)
def grant(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    def done(granted: Grant) -> str:
        return f"Granted {format_usd(granted.amount_nanos)}."

    organisation, form = get_object_or_404(Organisation, pk=pk), GrantForm(GRANT, request)
    page = {"title": f"Grant credit to {organisation.name}", "button": "Grant credit"}
    return action_page(request, staff, form, organisation, done=done, back=address_of(organisation), **page)


@staff_page("organisations/grants/<int:pk>/revoke/", "revoke", REVOKE.permission, FORM)
def revoke(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    given = get_object_or_404(Grant, pk=pk)
    organisation = get_object_or_404(Organisation, wallet=given.wallet_id)
    debt_nanos = grants.debt_to_restore(given.wallet, given)
    owed = f"It paid {format_usd(debt_nanos)} of debt, which is owed again. " if debt_nanos else ""
    return action_page(
        request,
        staff,
        ActionForm(REVOKE, request),
        given,
        title=f"Revoke {format_usd(given.remaining_nanos + debt_nanos)} from {organisation.name}?",
        says=f"{owed}What was spent stays spent. This cannot be undone.",
        button="Revoke",
        is_grave=True,
        done="What was left of the grant is revoked.",
        back=address_of(organisation),
    )


@staff_page("organisations/<int:pk>/refund/<str:any_id>/", "refund", REFUND.permission, FORM)
def refund(request: HttpRequest, staff: User, pk: int, any_id: str) -> HttpResponse:
    organisation, form = get_object_or_404(Organisation, pk=pk), ActionForm(REFUND, request)
    receipt = adjustments.find_receipt(organisation, any_id)
    amount = format_usd(receipt.cost_nanos)
    page = {"title": f"Refund {amount} to {organisation.name}", "button": "Refund"}
    return action_page(request, staff, form, receipt, done=f"Refunded {amount}.", back=address_of(organisation), **page)


@staff_page("organisations/<int:pk>/tier/", "tier", SET_LIMITS.permission, FORM)
def set_limits(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    organisation = get_object_or_404(Organisation, pk=pk)
    title, done, back = f"Tier of {organisation.name}", "Its tier and limits are saved.", address_of(organisation)
    return edit_page(request, staff, SET_LIMITS, organisation, title=title, button="Save", done=done, back=back)


@staff_page("organisations/<int:pk>/rename/", "rename", RENAME_ORGANISATION.permission, FORM)
def rename(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    organisation = get_object_or_404(Organisation, pk=pk)
    title, done, back = f"Rename {organisation.name}", "Its name is saved.", address_of(organisation)
    return edit_page(
        request, staff, RENAME_ORGANISATION, organisation, title=title, button="Save", done=done, back=back
    )


@staff_page("organisations/keys/<int:pk>/revoke/", "revoke_key", "accounts.change_apikey", ACT)
def revoke_key(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    api_keys.revoke(key := get_object_or_404(ApiKey, pk=pk), staff)
    return succeeded(request, f"The key {key} is revoked.", address_of(key.organisation))


@staff_page("organisations/<int:pk>/pin/", "pin", ADD_PIN.permission, FORM)
def pin(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    return action_page(
        request,
        staff,
        ActionForm(ADD_PIN, request),
        organisation := get_object_or_404(Organisation, pk=pk),
        title=f"Pin {organisation.name} to a pool",
        says="For the models that the pool serves, its requests go only to its pinned pools.",
        button="Pin",
        done="It is pinned.",
        back=address_of(organisation),
    )


@staff_page("organisations/pins/<int:pk>/remove/", "unpin", "fleet.delete_pin", ACT)
def unpin(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    pins.remove(removed := get_object_or_404(Pin, pk=pk), staff)
    return succeeded(request, f"The pin to {removed.pool} is removed.", address_of(removed.organisation))


@staff_page("organisations/<int:pk>/suspend/", "suspend", SUSPEND.permission, FORM)
def suspend(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    return action_page(
        request,
        staff,
        ActionForm(SUSPEND, request),
        organisation := get_object_or_404(Organisation, pk=pk),
        title=f"Suspend {organisation.name}?",
        says="Its keys are refused within a second, with this reason. Its members still sign in, and its credit stays.",
        button="Suspend",
        is_grave=True,
        done="Its keys are refused from now on.",
        back=address_of(organisation),
    )


@staff_page("organisations/<int:pk>/lift-suspension/", "lift_suspension", "accounts.change_organisation", ACT)
def lift_suspension(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    suspension.lift(organisation := get_object_or_404(Organisation, pk=pk), staff)
    return succeeded(request, "Its keys work again.", address_of(organisation))


def _grants_of(organisation: Organisation, wallet: wallets.Balance) -> list[Grant]:
    """Those with credit left. With invoices, also staff's latest that went on debt, as revoking brings that back."""
    if not wallet.is_invoiced:
        return wallet.grants
    spent = organisation.wallet.grants.filter(source=Grant.Source.ADMIN, remaining_nanos=0, revoked_at=None)
    return [
        *wallet.grants,
        *(it for it in spent.order_by("-pk")[:5] if grants.debt_to_restore(organisation.wallet, it)),
    ]


def owners_at(path: str) -> "Prefetch[Any]":
    """Gives each organisation at the end of a path of fields its `owners`."""
    owners = Membership.objects.filter(role=Membership.Role.OWNER).select_related("user").order_by("pk")
    return Prefetch(f"{path}memberships", owners, "owners")


def search_form(request: HttpRequest, placeholder: str) -> SearchForm:
    form = SearchForm(request.GET)
    form.fields["q"].widget = forms.SearchInput({"placeholder": placeholder})
    form.full_clean()
    return form


def address_of(organisation: Organisation) -> str:
    return reverse("console:organisation", args=[organisation.pk])
