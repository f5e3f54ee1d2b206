"""The models that a key is limited to. They are stored by id, so the limit follows a model through a change of name."""

from collections.abc import Sequence

from django.db.models import Q

from draftline.accounts.models import ApiKey, Organisation
from draftline.catalogue import aliases, offers
from draftline.core.errors import DraftlineError
from draftline.reports import model_names

Allowed = dict[str, int]  # from each model's name to its id


def shown(key: ApiKey, names: dict[int, str] | None = None) -> Allowed:
    """A key's models, by their present names. A removed model stays listed, since an empty list allows every model."""
    if not (stored := key.limited_to):
        return {}
    names = model_names.present() if names is None else names
    taken = {name.lower() for name in names.values()}
    found = {names.get(pk) or name + " (removed)" * (name.lower() in taken): pk for name, pk in stored.items()}
    return dict(sorted(found.items()))


def choices(organisation: Organisation) -> Allowed:
    offered = offers.on_offer().filter(Q(is_private=False) | Q(private_to=organisation))
    return dict(offered.values_list("name", "pk"))


def chosen(key: ApiKey, names: Sequence[str]) -> Allowed:
    """Each name is of a model on offer, of an alias of one, or of one that the key is allowed already."""
    if not names:
        return {}
    known = choices(key.organisation) | shown(key)
    by_name, by_id = {name.lower(): name for name in known}, {pk: name for name, pk in known.items()}
    by_name |= {alias.lower(): by_id[pk] for alias, pk in aliases.model_ids().items() if pk in by_id}
    for name in names:
        if name.lower() not in by_name:
            message = f"There is no model named {name[:100]!r}. GET /v1/models lists the models on offer."
            raise DraftlineError(message, code="model_not_found", param="allowed_models")
    return {name: known[name] for name in sorted(by_name[each.lower()] for each in names)}
