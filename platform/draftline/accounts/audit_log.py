from draftline.accounts.models import ApiKey, AuditEvent, Organisation, User

# A person, a program with a key, or (None) an operator at the command line.
Actor = User | ApiKey | None


def record(actor: Actor, action: str, organisation: Organisation | None, **details: object) -> None:
    name = "command line" if actor is None else actor.email if isinstance(actor, User) else f"key {actor.hint}"
    AuditEvent.objects.create(organisation=organisation, actor=name, action=action, details=details)
