import secrets

from django.db import IntegrityError, transaction
from django.utils.text import slugify

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Membership, Organisation, User
from draftline.errors import DraftlineError
from draftline.text import one_line
from draftline_billing.models import Wallet


def create(name: str, *, owner: User | None = None, slug: str | None = None) -> Organisation:
    name = one_line(name, what="organisation's name", max_length=100)
    slug = slug or slugify(name)[:64] or f"org-{secrets.token_hex(4)}"
    try:
        with transaction.atomic():
            organisation = Organisation.objects.create(name=name, slug=slug, wallet=Wallet.objects.create())
            if owner is not None:
                Membership.objects.create(user=owner, organisation=organisation, role=Membership.Role.OWNER)
            audit_log.record(owner, "organisation.created", organisation)
    except IntegrityError:
        raise DraftlineError(f"The organisation {slug!r} already exists. Choose another name.", param="name") from None
    return organisation


def of_user(user: User) -> Organisation:
    """The organisation that a person works in. Someone who has none gets one of their own."""
    theirs = Organisation.objects.filter(memberships__user=user).order_by("memberships__id")
    if organisation := theirs.first():
        return organisation
    with transaction.atomic():
        User.objects.select_for_update(no_key=True).get(pk=user.pk)  # two tabs must not make two
        name = user.email.rpartition("@")[0][:100]
        # The random tail keeps a sign-up from taking a name that an operator will want.
        return theirs.first() or create(name, owner=user, slug=f"{slugify(name)[:40] or 'org'}-{secrets.token_hex(4)}")


def find(reference: str) -> Organisation:
    """Look an organisation up as an operator knows it: by its slug, its name or a member's address."""
    reference = one_line(reference, what="organisation", max_length=254, param="organisation")
    for lookup in ("slug__iexact", "name__iexact", "memberships__user__email__iexact"):
        matches = list(Organisation.objects.filter(**{lookup: reference}).order_by("pk")[:5])
        if len(matches) == 1:
            return matches[0]
        if matches:
            slugs = ", ".join(match.slug for match in matches)
            raise DraftlineError(f"{reference!r} fits several organisations. Name one of: {slugs}.")
    raise DraftlineError(
        f"There is no organisation {reference!r}. Give its slug, its name or a member's address.",
        status=404,
        code="not_found",
    )


@transaction.atomic
def set_limits(organisation: Organisation, actor: Actor, **limits: int) -> None:
    """Set any of `requests_per_minute`, `tokens_per_minute` and `concurrent_requests`."""
    for name, limit in limits.items():
        setattr(organisation, name, limit)
    organisation.save(update_fields=list(limits))
    audit_log.record(actor, "organisation.limits_set", organisation, **limits)
