"""The checks of `draftline doctor`. They take seconds, so the page asks for them once it has loaded."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from draftline.accounts.models import User
from draftline.ops.doctor import examination
from draftline_web.console.access import FORM, staff_who


@staff_who("site.view_profile", FORM)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    findings = examination.run() if request.method == "POST" else []
    context = {"findings": findings, "failed": sum(each.state == "failed" for each in findings)}
    return render(request, "draftline/console/health.html", context)
