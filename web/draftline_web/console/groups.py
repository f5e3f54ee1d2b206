"""Staff groups, and their permissions."""

from django.contrib.auth.models import Group
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from draftline.accounts import staff_groups
from draftline.accounts.models import User
from draftline.accounts.staff_groups import ADD_GROUP, CHANGE_GROUP
from draftline_web.console.access import ACT, FORM, READ, staff_who
from draftline_web.console.forms import attempt, edit_page


@staff_who("auth.view_group", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    counts = {"members": Count("user", distinct=True), "granted": Count("permissions", distinct=True)}
    return render(
        request, "draftline/console/groups.html", {"groups": Group.objects.annotate(**counts).order_by("name")}
    )


@staff_who(ADD_GROUP.permission, FORM)
def create(request: HttpRequest, staff: User) -> HttpResponse:
    back, done = reverse("console:groups"), "The group is created. A superuser puts staff in it, under Users."
    return edit_page(request, staff, ADD_GROUP, Group(), title="New group", button="Create group", done=done, back=back)


@staff_who(CHANGE_GROUP.permission, FORM)
def change(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    group, back = get_object_or_404(Group, pk=pk), reverse("console:groups")
    title, done = f"The group {group}", "The group is saved."
    return edit_page(request, staff, CHANGE_GROUP, group, title=title, button="Save group", done=done, back=back)


@staff_who("auth.delete_group", ACT)
def delete(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    group = get_object_or_404(Group, pk=pk)
    attempt(request, lambda: staff_groups.delete(group, staff), f"The group {group} is deleted.")
    return redirect("console:groups")
