"""Posting and resolving incidents. Each is a banner on every page until resolved, and the status page keeps it."""

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import one_line
from draftline.site.models import Incident


def unresolved() -> QuerySet[Incident]:
    return Incident.objects.filter(resolved_at=None).order_by("-pk")


@transaction.atomic
def post(message: str, actor: Actor) -> Incident:
    incident = Incident.objects.create(message=one_line(message, what="message", max_length=300, param="message"))
    audit_log.record(actor, "incident.posted", None, incident=incident.pk, message=incident.message)
    return incident


@transaction.atomic
def resolve(incident: Incident, actor: Actor, resolution: str = "") -> None:
    resolution = resolution.strip() and one_line(resolution, what="resolution", max_length=1000, param="resolution")
    if unresolved().filter(pk=incident.pk).update(resolved_at=timezone.now(), resolution=resolution):
        audit_log.record(actor, "incident.resolved", None, incident=incident.pk)
    incident.refresh_from_db()


POST_INCIDENT = Action(
    "NewIncident",
    "site.add_incident",
    post,
    (Field("message", Kind.TEXT, "Message", "What is wrong, and what people should expect.", required=True),),
)
RESOLVE_INCIDENT = Action(
    "Resolution",
    "site.change_incident",
    resolve,
    (Field("resolution", Kind.TEXT, "What happened", "For the status page.", clearable=True),),
)
