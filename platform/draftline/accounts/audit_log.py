"""Writing the audit log: who did what, to which organisation."""

from contextvars import ContextVar

from draftline.accounts.models import ApiKey, AuditEvent, Organisation, User

# A person, a program with a key, or (None) an operator at the command line.
Actor = User | ApiKey | None
NamedActor = Actor | str  # or another program, by its name

# The name of the management token by which this request acts, if any.
acting_token: ContextVar[str] = ContextVar("acting_token", default="")


def record(actor: NamedActor, action: str, organisation: Organisation | None, **details: object) -> None:
    if token := acting_token.get():
        details["by_token"] = token
    AuditEvent.objects.create(organisation=organisation, actor=_name_of(actor), action=action, details=details)


def _name_of(actor: NamedActor) -> str:
    if isinstance(actor, User):
        return actor.email
    return f"key {actor.hint}" if isinstance(actor, ApiKey) else actor or "command line"
