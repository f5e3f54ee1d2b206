"""Which of a person's organisations a request is about. It is looked up each time, so a removal acts at once."""

from django.db.models import F
from django.http import HttpRequest
from django.utils import timezone

from draftline.accounts import organisations, roles, session_reach
from draftline.accounts.models import Membership, User
from draftline.core.errors import not_found

HEADER = "x-organisation"
FIELD = "_organisation"  # forms and exports name the one that their page showed, which another tab may have left
_IN_SESSION = "organisation"


def memberships_of(user: User) -> list[Membership]:
    """A person's memberships, the one chosen last first. Someone who has none gets an organisation."""
    theirs = user.memberships.select_related("organisation__sso").order_by(F("chosen_at").desc(nulls_last=True), "pk")
    if not theirs:
        organisations.of_user(user)
    return list(theirs or theirs.all())


def current(request: HttpRequest, memberships: list[Membership]) -> Membership:
    """The membership that a request is about. It is refused if the session may not reach that organisation."""
    member = _meant(request, session_reach.visible(request, memberships))
    if session_reach.is_locked(request, member):
        raise session_reach.Locked(member.organisation)
    return member


def _meant(request: HttpRequest, memberships: list[Membership]) -> Membership:
    if not memberships:  # a confined session's member was removed during this request
        raise roles.not_a_member()
    by_slug = {each.organisation.slug: each for each in memberships}
    in_form = request.POST.get(FIELD) or request.GET.get(FIELD)
    named = request.headers.get(HEADER) or in_form
    wanted = named or request.session.get(_IN_SESSION)
    if wanted in by_slug:
        if in_form and in_form != request.session.get(_IN_SESSION):
            request.session[_IN_SESSION] = wanted  # or the next page would not show what the form did
        return by_slug[wanted]
    if FIELD in request.GET:
        raise not_found("That belongs to an organisation that you are not in.")
    # A change that was meant for one organisation must never fall on another.
    if named or (wanted and request.method not in ("GET", "HEAD")):
        raise roles.not_a_member()
    if wanted or len(memberships) > 1:
        request.session[_IN_SESSION] = memberships[0].organisation.slug
    return memberships[0]


def choose(request: HttpRequest, member: Membership) -> None:
    Membership.objects.filter(pk=member.pk).update(chosen_at=timezone.now())
    request.session[_IN_SESSION] = member.organisation.slug


def forget(request: HttpRequest) -> None:
    request.session.pop(_IN_SESSION, None)
