"""Terms, privacy and refund pages. A change is a new version, and a sign-up records those that it accepted."""

from collections.abc import Iterable

from django.db.models import Exists, OuterRef, QuerySet

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import User
from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import some_lines
from draftline.site import profile
from draftline.site.models import Acceptance, Policy
from draftline_billing.database import exclusive_transaction

MOST_CHARACTERS = 200_000


def in_force() -> QuerySet[Policy]:
    newer = Policy.objects.filter(kind=OuterRef("kind"), version__gt=OuterRef("version"))
    return Policy.objects.filter(~Exists(newer)).order_by("pk")


def publish(kind: str, text: str, actor: Actor) -> Policy:
    """Publish a new version of a legal page, unless its text is unchanged."""
    if kind not in Policy.Kind.values:
        raise DraftlineError(f"The kind is one of: {', '.join(Policy.Kind.values)}.", param="kind")
    text = some_lines(text, what="text", max_length=MOST_CHARACTERS, param="text")
    with exclusive_transaction(profile.LOCK):
        last = in_force().filter(kind=kind).first()
        if last and last.text == text:
            return last
        policy = Policy.objects.create(kind=kind, version=last.version + 1 if last else 1, text=text)
        audit_log.record(actor, "policy.published", None, kind=kind, version=policy.version)
    return policy


def accept(user: User, shown: Iterable[Policy]) -> None:
    Acceptance.objects.bulk_create([Acceptance(user=user, policy=policy) for policy in shown], ignore_conflicts=True)


PUBLISH_POLICY = Action(
    "NewPolicy",
    "site.add_policy",
    publish,
    (
        Field("kind", Kind.TEXT, "Kind", "One of: terms, privacy, refunds.", required=True),
        Field("text", Kind.LINES, "Text", "Markdown, without HTML or images.", required=True),
    ),
)
