"""Other names for models. An alias names a model or another alias, and follows when that one is moved."""

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.catalogue import offers
from draftline.catalogue.models import Alias
from draftline.core import rows
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline_billing.database import exclusive_transaction, select_rows


def model_ids() -> dict[str, int]:
    """The id of the model that each alias resolves to, by the alias's name."""
    aliases = {alias.pk: alias for alias in select_rows(Alias, "TRUE")}
    return {alias.name: model_id for alias in aliases.values() if (model_id := _path(alias, aliases)[-1].model_id)}


def point(name: str, target: str, actor: Actor) -> Alias:
    """Make an alias, or move it."""
    rows.check_fields(Alias(name=name))
    with exclusive_transaction(offers.NAMES):
        if hidden := offers.model_named(name):
            message = f"That would hide the model {hidden}. Choose another name, or remove that model first."
            raise conflict(message, param="name", code="already_exists")
        aliases = Alias.objects.in_bulk()
        by_name = {each.name.lower(): each for each in aliases.values()}
        alias = by_name.setdefault(name.lower(), Alias(name=name))
        before = _path(alias, aliases)[-1].model
        alias.via = by_name.get(target.lower())
        if alias.via and any(each is alias for each in _path(alias.via, aliases, until=alias)):
            raise DraftlineError(f"{target} leads back to {name}, which would be a loop.", param="target")
        alias.model = None if alias.via else offers.find_model(target, param="target")
        if before and (after := _path(alias, aliases)[-1].model):
            offers.check_same_kind(alias.name, before.kind, after, "target")
        alias.save()
        audit_log.record(actor, "alias.set", None, name=alias.name, target=str(alias.target))
    return alias


def remove(alias: Alias, actor: Actor) -> None:
    with exclusive_transaction(offers.NAMES):
        if other := Alias.objects.filter(via=alias).first():
            raise conflict(f"The alias {other} names it. Move that first.")
        audit_log.record(actor, "alias.removed", None, name=alias.name)
        alias.delete()


def find(name: str) -> Alias:
    if name.isprintable() and (alias := Alias.objects.filter(name__iexact=name).first()):
        return alias
    raise not_found(f"There is no alias {name[:100]!r}.")


def _path(alias: Alias, aliases: dict[int, Alias], until: Alias | None = None) -> list[Alias]:
    """The chain of aliases from this one to its model, or to `until`."""
    path = [alias]
    while path[-1] is not until and path[-1].via_id:
        path.append(aliases[path[-1].via_id])
    return path


SET_ALIAS = Action(
    "AliasTarget",
    "fleet.change_model",
    point,
    (
        Field("name", Kind.TEXT, "Alias", "One that exists is moved.", required=True, most=100),
        Field("target", Kind.TEXT, "Stands for", "A model, or another alias.", required=True, most=100),
    ),
)
