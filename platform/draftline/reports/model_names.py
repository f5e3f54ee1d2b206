"""Maps models' names to usage, which belongs to a model by its id and is shown under its current name.

Each row also has the name that the model had then, which is all that is left of one that has been removed.
"""

from collections.abc import Collection
from typing import NamedTuple

from django.db.models import Q

from draftline.accounts.models import Organisation
from draftline.catalogue import aliases
from draftline.catalogue.models import Model
from draftline.usage.models import Rollup

COLUMNS = ("model_id", "model")


class ModelFilter(NamedTuple):
    """Selects the usage that one model's name stands for."""

    name: str
    present_ids: Collection[int]
    removed_ids: Collection[int]

    @property
    def rows(self) -> Q:
        return Q(model_id__in=self.present_ids) | Q(model_id__in=self.removed_ids, model=self.name)

    def covers(self, model_id: int, name_then: str) -> bool:
        return model_id in self.present_ids or (model_id in self.removed_ids and name_then == self.name)


def current() -> dict[int, str]:
    return dict(Model.objects.values_list("pk", "name"))


def used_by(organisation: Organisation) -> list[str]:
    names = current()
    return sorted({names.get(pk, name_then) for pk, name_then in _used(organisation)})


def find(organisation: Organisation, name: str) -> ModelFilter:
    """The filter for a model's name, its alias, or a former name under which the organisation used it."""
    names, once = current(), {pk for pk, name_then in _used(organisation) if name_then == name}
    now = {pk for pk, each in names.items() if each.lower() == name.lower()}
    now = now or {pk for alias, pk in aliases.model_ids().items() if alias.lower() == name.lower()}
    removed = once - names.keys()
    return ModelFilter(name, now if now or removed else once, removed)


def _used(organisation: Organisation) -> set[tuple[int, str]]:
    rolled_up = organisation.rollups.filter(period=Rollup.Period.DAY).values_list(*COLUMNS)
    return set(rolled_up.union(organisation.receipts.filter(rolled_up=False).values_list(*COLUMNS)))
