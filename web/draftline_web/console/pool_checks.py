"""Qualifying a pool, and its latest check."""

import json

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from draftline.accounts.models import User
from draftline.fleet.models import Pool
from draftline.ops.pool_check import runs
from draftline.ops.pool_check.report import CHARTS, CheckOptions, CheckReport
from draftline_web.common.forms import refusals_beside, sent
from draftline_web.common.routes import FORM, staff_only, staff_page

_USUAL = CheckOptions()


class PlanForm(forms.Form):
    min_speed = forms.FloatField(
        label="Least tokens a second", initial=_USUAL.min_speed, help_text="Of the median request."
    )
    max_first_token = forms.FloatField(
        label="Longest wait (seconds)", initial=_USUAL.max_first_token, help_text="For the slowest tenth's first token."
    )
    tool_calls = forms.IntegerField(initial=_USUAL.tool_calls, help_text="For each kind of tool_choice. 0 skips them.")


@staff_page("fleet/pools/<int:pk>/check/", "pool_check", "fleet.view_pool", FORM)
def page(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    pool, form = get_object_or_404(Pool, pk=pk), PlanForm(sent(request))
    if form.is_bound and not staff.has_perm(runs.PERMISSION):
        raise staff_only()
    if form.is_valid():
        with refusals_beside(form):
            runs.create(pool, staff, form.cleaned_data)
            return redirect("console:pool_check", pk)
    check = pool.checks.order_by("pk").last()
    report = runs.report_of(check) if check else None
    context = {"pool": pool, "form": form, "check": check, "report": report, "charts": report and _charts(report)}
    return render(request, "draftline/console/pool_check.html", context)


def _charts(report: CheckReport) -> list[tuple[str, list[str], str]]:
    def columns(*fields: str) -> str:
        return json.dumps([[getattr(level, field) for level in report.levels] for field in fields])

    return [(title, list(lines), columns("concurrency", *lines.values())) for title, lines in CHARTS.items()]
