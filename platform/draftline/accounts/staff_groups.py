"""Staff groups: named sets of permissions."""

from collections.abc import Collection

from django.contrib.auth.models import Group, Permission
from django.db import IntegrityError, transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import User
from draftline.core import rows
from draftline.core.errors import DraftlineError, forbidden
from draftline.core.staff_actions import Action, Field, Kind, requiring
from draftline.core.text import one_line


@transaction.atomic
def save(
    group: Group, actor: Actor, *, name: str | None = None, permissions: Collection[Permission] | None = None
) -> None:
    """Create a group, or change what is given."""
    is_new = group.pk is None
    changes: dict[str, object] = {}
    if not is_new:
        rows.lock(group)
    if name is not None:
        changes["name"] = group.name = one_line(name, what="group's name", max_length=150, param="name")
        try:
            group.save()
        except IntegrityError:
            raise DraftlineError(f"The group {name!r} already exists. Choose another name.", param="name") from None
    if permissions is not None:
        _check_holds(actor, set(permissions) - set(group.permissions.all()))
        group.permissions.set(permissions)
        changes["permissions"] = sorted(each.codename for each in permissions)
    if changes:
        audit_log.record(actor, "group.created" if is_new else "group.changed", None, group=group.pk, **changes)


def _check_holds(actor: Actor, added: Collection[Permission]) -> None:
    """Refuse permissions that the actor lacks, or the right to change groups would be every right."""
    names = sorted(f"{each.content_type.app_label}.{each.codename}" for each in added)
    if isinstance(actor, User) and (lacking := [name for name in names if not actor.has_perm(name)]):
        message = f"You can add only permissions that you hold. Ask a superuser for {', '.join(lacking[:5])}."
        raise forbidden(message, param="permissions")


@transaction.atomic
def delete(group: Group, actor: Actor) -> None:
    audit_log.record(actor, "group.deleted", None, group=group.pk, name=group.name)
    group.delete()


_GROUP = (
    Field("name", Kind.TEXT, "Name"),
    Field("permissions", Kind.RECORDS, "Permissions", clearable=True, table="auth.Permission"),
)
CHANGE_GROUP = Action("GroupChanges", "auth.change_group", save, _GROUP)
ADD_GROUP = Action("NewGroup", "auth.add_group", CHANGE_GROUP.rule, requiring(_GROUP, "name"))
