"""For superusers: people's access, and their way back in."""

from allauth.mfa.models import Authenticator
from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from draftline.accounts.models import User
from draftline.core import links
from draftline.core.staff_actions import SUPERUSER
from draftline.teams import users
from draftline.teams.users import CHANGE_USER
from draftline_web.console.access import ACT, FORM, READ, staff_who
from draftline_web.console.forms import attempt, edit_page
from draftline_web.console.organisations import search_form
from draftline_web.paging import page_of


@staff_who(SUPERUSER, READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    form = search_form(request, "An address")
    found = User.objects.filter(email__icontains=form.cleaned_data.get("q", "")).prefetch_related("groups")
    found = found.annotate(has_second_factor=Exists(Authenticator.objects.filter(user=OuterRef("pk"))))
    only_staff = "staff" in request.GET
    context = {"form": form, "found": page_of(found.filter(is_staff=True) if only_staff else found, request)}
    return render(request, "draftline/console/users.html", context | {"only_staff": only_staff})


@staff_who(CHANGE_USER.permission, FORM)
def change(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    user, back = get_object_or_404(User, pk=pk), reverse("console:users")
    title, done = f"Access of {user}", f"The access of {user} is saved."
    return edit_page(request, staff, CHANGE_USER, user, title=title, button="Save access", done=done, back=back)


@staff_who(SUPERUSER, ACT)
def password_link(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    user = get_object_or_404(User, pk=pk)
    context = {"person": user, "link": links.site(request) + users.make_password_path(user, staff)}
    return render(request, "draftline/console/password_link.html", context)


@staff_who(SUPERUSER, ACT)
def remove_second_factor(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    user = get_object_or_404(User, pk=pk)
    attempt(request, lambda: users.turn_off_second_factor(user, staff), f"{user} signs in with a password alone.")
    return redirect("console:users")
