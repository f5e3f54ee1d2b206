"""Tuning a pool's drafter, and rolling it out and back."""

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from draftline.accounts.models import User
from draftline.fleet.drafters import rollouts
from draftline.fleet.drafters.models import DrafterVersion
from draftline.fleet.drafters.versions import ADD_FROM_HUB
from draftline.fleet.models import Pool
from draftline.tuning import jobs
from draftline.tuning.jobs import START_TUNING
from draftline_web.common.forms import OnceForm, form_page, refusals_beside, sent, succeeded
from draftline_web.common.routes import ACT, FORM, staff_page
from draftline_web.console.forms import ActionForm, OnceActionForm, action_page, attempt


@staff_page("fleet/pools/<int:pk>/tune/", "tune", START_TUNING.permission, FORM)
def tune(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    return action_page(
        request,
        staff,
        ActionForm(START_TUNING, request),
        pool := get_object_or_404(Pool, pk=pk),
        title=f"Tune the drafter of {pool}",
        says="It learns from the traffic that organisations have agreed to keep for this pool.",
        button="Start tuning",
        done="The job is queued. Its drafter is offered only if it is faster beyond noise.",
        back=reverse("console:pool", args=[pk]),
    )


@staff_page("fleet/tunings/<int:pk>/cancel/", "cancel_tuning", "traffic.change_tuning", ACT)
def cancel_tuning(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    tuning = jobs.find(pk)
    attempt(request, lambda: jobs.cancel(tuning, staff), f"The job {pk} is cancelled.")
    return redirect("console:pool", tuning.pool_id)


@staff_page("fleet/pools/<int:pk>/add-drafter/", "add_drafter", ADD_FROM_HUB.permission, FORM)
def add(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    pool, form = get_object_or_404(Pool, pk=pk), OnceActionForm(ADD_FROM_HUB.only("hub_id"), request)
    back = reverse("console:pool", args=[pk])
    if form.save(staff, pool):
        return succeeded(request, f"Added {form.result}.", back) if form.result else redirect(back)
    return form_page(request, form, title=f"Add a published drafter to {pool}", button="Add drafter", back=back)


@staff_page("fleet/drafters/<int:pk>/roll-out/", "roll_out", rollouts.PERMISSION, ACT)
def roll_out(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    version, unjudged = get_object_or_404(DrafterVersion, pk=pk), "unjudged" in request.POST
    begun = f"The roll-out of {version} has begun."
    attempt(request, lambda: rollouts.roll_out(version.pool, version, staff, unjudged=unjudged), begun)
    return redirect("console:pool", version.pool_id)


@staff_page("fleet/pools/<int:pk>/roll-back/", "roll_back", rollouts.PERMISSION, FORM)
def roll_back(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    pool, form, back = get_object_or_404(Pool, pk=pk), OnceForm(sent(request)), reverse("console:pool", args=[pk])
    if form.is_valid():
        with refusals_beside(form), transaction.atomic():
            if form.claim():  # a second click would go back one version further
                messages.success(request, f"The {rollouts.roll_back(pool, staff)} has begun.")
            return redirect(back)
    says = "Its workers return to the drafter that served before, one at a time."
    return form_page(request, form, title=f"Roll back {pool}?", button="Roll back", back=back, says=says)
