"""Users' access and their way back in, which are for superusers, and staff groups."""

from allauth.mfa.models import Authenticator
from django.contrib.auth.models import Group
from django.db.models import Count, Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from draftline.accounts import staff_groups
from draftline.accounts.models import User
from draftline.accounts.staff_groups import ADD_GROUP, CHANGE_GROUP
from draftline.core import links
from draftline.core.staff_actions import SUPERUSER
from draftline.teams import users
from draftline.teams.users import CHANGE_USER
from draftline_web.common.forms import succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, FORM, READ, staff_page
from draftline_web.console.forms import edit_page
from draftline_web.console.organisations import search_form


@staff_page("users/", "users", SUPERUSER, READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    form = search_form(request, "An address")
    found = User.objects.filter(email__icontains=form.cleaned_data.get("q", "")).prefetch_related("groups")
    found = found.annotate(has_second_factor=Exists(Authenticator.objects.filter(user=OuterRef("pk"))))
    only_staff = "staff" in request.GET
    context = {"form": form, "found": page_of(found.filter(is_staff=True) if only_staff else found, request)}
    return render(request, "draftline/console/users.html", context | {"only_staff": only_staff})


@staff_page("users/<int:pk>/", "user", CHANGE_USER.permission, FORM)
def change(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    user, back = get_object_or_404(User, pk=pk), reverse("console:users")
    title, done = f"Access of {user}", f"The access of {user} is saved."
    return edit_page(request, staff, CHANGE_USER, user, title=title, button="Save access", done=done, back=back)


@staff_page("users/<int:pk>/password-link/", "password_link", SUPERUSER, ACT)
def password_link(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    user = get_object_or_404(User, pk=pk)
    context = {"person": user, "link": links.site(request) + users.make_password_path(user, staff)}
    return render(request, "draftline/console/password_link.html", context)


@staff_page("users/<int:pk>/remove-second-factor/", "remove_second_factor", SUPERUSER, ACT)
def remove_second_factor(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    users.turn_off_second_factor(user := get_object_or_404(User, pk=pk), staff)
    return succeeded(request, f"{user} signs in with a password alone.", "console:users")


@staff_page("groups/", "groups", "auth.view_group", READ)
def groups(request: HttpRequest, staff: User) -> HttpResponse:
    counts = {"members": Count("user", distinct=True), "granted": Count("permissions", distinct=True)}
    return render(
        request, "draftline/console/groups.html", {"groups": Group.objects.annotate(**counts).order_by("name")}
    )


@staff_page("groups/new/", "new_group", ADD_GROUP.permission, FORM)
def create_group(request: HttpRequest, staff: User) -> HttpResponse:
    back, done = reverse("console:groups"), "The group is created. A superuser puts staff in it, under Users."
    return edit_page(request, staff, ADD_GROUP, Group(), title="New group", button="Create group", done=done, back=back)


@staff_page("groups/<int:pk>/", "group", CHANGE_GROUP.permission, FORM)
def change_group(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    group, back = get_object_or_404(Group, pk=pk), reverse("console:groups")
    title, done = f"The group {group}", "The group is saved."
    return edit_page(request, staff, CHANGE_GROUP, group, title=title, button="Save group", done=done, back=back)


@staff_page("groups/<int:pk>/delete/", "delete_group", "auth.delete_group", ACT)
def delete_group(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    staff_groups.delete(group := get_object_or_404(Group, pk=pk), staff)
    return succeeded(request, f"The group {group} is deleted.", "console:groups")
