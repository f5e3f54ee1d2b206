"""One pool: its settings and its join command."""

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from draftline.accounts.models import User
from draftline.catalogue import offers
from draftline.core import links
from draftline.core.staff_actions import Action
from draftline.fleet import overview
from draftline.fleet.drafters import progress, versions
from draftline.fleet.models import Pool
from draftline.fleet.pools import join_tokens, worker_keys
from draftline.fleet.pools.pools import ADD_POOL, POOL_SETTINGS
from draftline.protocol.types import GENERATION, KINDS
from draftline.tuning import jobs
from draftline_web.common.editing import editing
from draftline_web.common.forms import OnceForm, form_page, refusals_beside, sent, succeeded
from draftline_web.common.routes import ACT, FORM, staff_only, staff_page
from draftline_web.console import fleet
from draftline_web.console.forms import ActionForm, attempt, edit_page

_LATEST_TUNINGS = 5
_SCALING = POOL_SETTINGS.only(
    "min_workers", "max_workers", "target_load_percent", "weight", "gpus_per_worker", "gpu_hour_cost_nanos", "twin"
)
_FOR_GENERATION = ("image_tokens", "drafter", "default_parameters", "thinking_switch", "reasoning_efforts", "twin")


class PoolForm(ActionForm):
    kind = forms.ChoiceField(
        choices=[(kind, kind.capitalize()) for kind in KINDS],
        required=False,
        help_text="What its workers do. It decides the routes that take its models.",
    )

    def clean_kind(self) -> str:
        return str(self.cleaned_data["kind"] or self.initial.get("kind", GENERATION))


class WorkerKeyForm(OnceForm):
    source = forms.ChoiceField(
        label="Its key",
        choices=[("generate", "Make a new one"), ("given", "The one below"), ("default", "The fleet's default")],
    )
    key = forms.CharField(
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Such as the API key of another company's endpoint. It is stored encrypted, and never shown.",
    )
    trust_workers = forms.BooleanField(
        required=False, label="With the default: workers that were added by address may be sent it"
    )

    def clean(self) -> None:
        if self.cleaned_data.get("key") and self.cleaned_data.get("source") != "given":
            self.add_error("source", "To use a key that you type, choose “The one below”, and type it again.")


@staff_page("fleet/pools/new/", "new_pool", ADD_POOL.permission, FORM)
def create(request: HttpRequest, staff: User) -> HttpResponse:
    form = PoolForm(ADD_POOL.only("name", "kind", "gpu_hour_cost_nanos"), request)
    if form.save(staff):
        return _join_page(request, form.result, join_tokens.rotate(form.result, staff))
    says = "A pool is a set of like workers. You get the command by which they join it."
    return form_page(request, form, title="New pool", button="Create pool", back=reverse("console:fleet"), says=says)


@staff_page("fleet/pools/<int:pk>/", "pool", "fleet.view_pool", FORM)
def page(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    if request.method == "POST" and not staff.has_perm(_SCALING.permission):
        raise staff_only()
    with editing(request, edited := get_object_or_404(Pool, pk=pk)):
        scaling = _for_kind(_SCALING, edited)
        form = ActionForm(scaling, request, ActionForm.stored(scaling, edited))
        if form.save(staff, edited):
            return succeeded(request, "The pool's settings are saved.", "console:pool", pk)
    [now] = overview.of_pools([pool := get_object_or_404(overview.pools(), pk=pk)])
    margin = fleet.margins_for(staff).get(pool.name)
    context = {"pool": pool, "now": now, "margin": margin, "form": form, "margin_days": fleet.MARGIN_DAYS}
    if pool.kind == GENERATION and staff.has_perm("drafters.view_drafterversion"):
        context |= {"progress": progress.of(pool), "versions": versions.listed(pool).reverse()}
    if staff.has_perm("traffic.view_tuning"):
        context["tunings"] = jobs.listed(pool.name)[:_LATEST_TUNINGS]
    return render(request, "draftline/console/pool.html", context)


@staff_page("fleet/pools/<int:pk>/settings/", "pool_settings", POOL_SETTINGS.permission, FORM)
def all_settings(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    pool, back = get_object_or_404(Pool, pk=pk), reverse("console:pool", args=[pk])
    title, done = f"Settings of {pool}", "The pool's settings are saved."
    action = _for_kind(POOL_SETTINGS, pool)
    return edit_page(request, staff, action, pool, PoolForm, title=title, button="Save settings", done=done, back=back)


def _for_kind(action: Action, pool: Pool) -> Action:
    return action if pool.kind == GENERATION else action.without(*_FOR_GENERATION)


@staff_page("fleet/pools/<int:pk>/remove/", "remove_pool", "fleet.delete_pool", ACT)
def remove(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    pool = get_object_or_404(Pool, pk=pk)
    is_removed = attempt(request, lambda: offers.remove_pool(pool, staff), f"The pool {pool} is removed.")
    return redirect("console:fleet") if is_removed else redirect("console:pool", pk)


@staff_page("fleet/pools/<int:pk>/token/", "new_token", "fleet.change_pool", FORM)
def new_token(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    pool, form, back = get_object_or_404(Pool, pk=pk), OnceForm(sent(request)), reverse("console:pool", args=[pk])
    if form.is_valid():
        with transaction.atomic():
            if form.claim():
                return _join_page(request, pool, join_tokens.rotate(pool, staff))
        messages.info(request, "The token has been replaced already, and was kept.")  # a reload must not end it
        return redirect(back)
    says = "The present token, which cannot be shown again, stops working. Workers that have joined stay."
    return form_page(request, form, title=f"A new join command for {pool}", button="Make it", back=back, says=says)


@staff_page("fleet/pools/<int:pk>/worker-key/", "worker_key", "fleet.change_pool", FORM)
def worker_key(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    pool, form = get_object_or_404(Pool, pk=pk), WorkerKeyForm(sent(request))
    back = reverse("console:pool", args=[pk])
    if form.is_valid():
        with refusals_beside(form, "key"), transaction.atomic():
            given = form.cleaned_data
            if not form.claim():  # a reload must not replace a key that has just been copied
                messages.info(request, "The key has been changed already, and was kept.")
                return redirect(back)
            if given["source"] == "generate":
                context = {"pool": pool, "key": worker_keys.generate(pool, staff)}
                return render(request, "draftline/console/worker_key.html", context)
            if given["source"] == "given":
                worker_keys.give(pool, staff, given["key"])
            else:
                worker_keys.use_default(pool, staff, trust_workers=given["trust_workers"])
            return succeeded(request, "The pool's worker key is saved.", back)
    says = (
        f"It has {'its own key' if pool.sealed_key else 'the default, DRAFTLINE_WORKER_API_KEY'}. After a change, each "
        "worker is called with its former key until it takes the new one, so no request fails."
    )
    return form_page(request, form, title=f"The worker key of {pool}", button="Change key", back=back, says=says)


def _join_page(request: HttpRequest, pool: Pool, token: str) -> HttpResponse:
    context = {"pool": pool, "command": join_tokens.join_command(links.site(request), token)}
    return render(request, "draftline/console/join.html", context)
