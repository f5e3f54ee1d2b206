"""Creating, finding and renaming organisations, and setting their own rate limits."""

import secrets
from dataclasses import replace

from django.db import IntegrityError, transaction
from django.utils.text import slugify

from draftline.accounts import audit_log, rates, tiers
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Membership, Organisation, Tier, User
from draftline.accounts.tiers import RATE_FIELDS
from draftline.core.errors import DraftlineError, forbidden, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import one_line
from draftline_billing.models import Wallet

MOST_OWNED = 10  # each has rate limits of its own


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


@transaction.atomic
def create_for(user: User, name: str) -> Organisation:
    """Create one more organisation at a person's own request."""
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    theirs = Organisation.objects.filter(memberships__user=user, memberships__role=Membership.Role.OWNER)
    if theirs.count() >= MOST_OWNED:
        raise DraftlineError(f"You already own {MOST_OWNED} organisations. Close or hand over one first.", param="name")
    if theirs.exclude(suspended_for="").exists():
        message = "You cannot make an organisation while one of yours is suspended. Contact the staff of this site."
        raise forbidden(message)
    return create(name, owner=user, slug=_free_slug(name))


def of_user(user: User) -> Organisation:
    """A person's first organisation. Someone who has none gets one of their own."""
    theirs = Organisation.objects.filter(memberships__user=user).order_by("memberships__id")
    if organisation := theirs.first():
        return organisation
    with transaction.atomic():
        User.objects.select_for_update(no_key=True).get(pk=user.pk)  # two tabs must not make two
        return theirs.first() or create_own(user)


def create_own(user: User) -> Organisation:
    """Create an organisation that is named after its owner."""
    name = user.email.rpartition("@")[0][:100]
    return create(name, owner=user, slug=_free_slug(name))


@transaction.atomic
def rename(organisation: Organisation, name: str, actor: Actor) -> None:
    organisation.name = one_line(name, what="organisation's name", max_length=100)
    if Organisation.objects.filter(pk=organisation.pk).exclude(name=organisation.name).update(name=organisation.name):
        audit_log.record(actor, "organisation.renamed", organisation, name=organisation.name)


def find(reference: str) -> Organisation:
    """Look an organisation up as an operator knows it: by its slug, its name or a member's address."""
    reference = one_line(reference, what="organisation", max_length=254, param="organisation")
    # Anyone can name an organisation after someone else's address, so an address is tried as one first.
    for lookup in ("slug__iexact", "memberships__user__email__iexact", "name__iexact"):
        matches = list(Organisation.objects.filter(**{lookup: reference}).order_by("pk")[:5])
        if len(matches) == 1:
            return matches[0]
        if matches:
            slugs = ", ".join(match.slug for match in matches)
            raise DraftlineError(f"{reference!r} fits several organisations. Name one of: {slugs}.")
    raise not_found(f"There is no organisation {reference!r}. Give its slug, its name or a member's address.")


@transaction.atomic
def set_limits(organisation: Organisation, actor: Actor, **changes: int | Tier | None) -> None:
    """Set `never_queues`, `pinned_tier`, where None unpins, and any of `Rates`, where None leaves it to the tier."""
    if not changes:
        return
    rates.check(changes)
    for name, value in changes.items():
        setattr(organisation, name, value)
    organisation.save(update_fields=list(changes))
    details = {name: value.name if isinstance(value, Tier) else value for name, value in changes.items()}
    audit_log.record(actor, "organisation.limits_set", organisation, **details)


def _free_slug(name: str) -> str:
    # The random tail keeps a sign-up from taking a name that an operator will want.
    return f"{slugify(name)[:40] or 'org'}-{secrets.token_hex(4)}"


ORGANISATION = Field(
    "organisation",
    Kind.RECORD,
    "Organisation",
    "Its slug, its name or a member's address.",
    required=True,
    find=find,
)


SET_LIMITS = Action(
    "OverrideChanges",
    "accounts.change_organisation",
    set_limits,
    (
        Field(
            "pinned_tier",
            Kind.RECORD,
            "Tier",
            "Its tier, whatever it pays. Empty: its payments choose.",
            clearable=True,
            find=tiers.find,
            table="accounts.Tier",
            flag="--tier",
            clear_flag="--unpin",
        ),
        *(replace(each, clearable=True, help="0 means no limit. Empty: the tier's.") for each in RATE_FIELDS),
        Field("never_queues", Kind.SWITCH, "Never queues", "A request that finds no free slot gets a 429 at once."),
    ),
)


RENAME_ORGANISATION = Action(
    "NewName",
    "accounts.change_organisation",
    rename,
    (Field("name", Kind.TEXT, "Name", required=True, most=100),),
)
