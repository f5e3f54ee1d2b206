"""What one organisation pays for a model: the list price, its contract's, or nothing on a pool that it rents."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise

from django.utils import timezone

from draftline.catalogue import price_history
from draftline.catalogue.models import Contract, Model, PriceChange
from draftline.fleet.models import Pool
from draftline_billing.database import select_rows
from draftline_billing.prices import Price

FREE = Price(0, 0, 0)
Contracts = Mapping[int, Sequence[Contract]]  # by organisation


def unended(at: datetime) -> Contracts:
    contracts = defaultdict(list)
    for contract in select_rows(Contract, "ends_at IS NULL OR ends_at > %s", at):
        contracts[contract.organisation_id].append(contract)
    return dict(contracts)


def in_force(contracts: Iterable[Contract], model_id: int, at: datetime) -> Contract | None:
    """The one of an organisation's contracts that sets a model's price at a moment."""
    running = {contract.model_id: contract for contract in contracts if contract.covers(at)}
    return running.get(model_id) or running.get(None)


def price_at(contracts: Iterable[Contract], model_id: int, list_price: Price, at: datetime) -> Price:
    contract = in_force(contracts, model_id, at)
    return contract.price_for(list_price) if contract else list_price


def are_rented(pools: Sequence[Pool]) -> bool:
    """Whether a caller who reaches these pools pays for no token. A rented pool is reached by its renter alone."""
    return bool(pools) and all(pool.rent_nanos for pool in pools)


def apply_to(model: Model, contracts: Sequence[Contract], pools: Sequence[Pool]) -> None:
    """Make a model's prices and `coming_prices` those of one organisation, in memory only."""
    now, changes = timezone.now(), model.coming_prices
    model.list_price, model.is_rented = model.price, are_rented(pools)
    if not (contracts or model.is_rented):
        return
    model.contract = None if model.is_rented else in_force(contracts, model.pk, now)

    def terms_at(moment: datetime) -> PriceChange:
        listed = price_history.in_force(model, changes, moment)
        price = FREE if model.is_rented else price_at(contracts, model.pk, listed.price, moment)
        return PriceChange(
            starts_at=moment,
            input_price_nanos=price.input_nanos,
            cached_input_price_nanos=price.cached_input_nanos,
            output_price_nanos=price.output_nanos,
            discount_percent=listed.discount_percent,
        )

    edges = (moment for each in contracts for moment in (each.starts_at, each.ends_at) if moment and moment > now)
    timeline = [terms_at(moment) for moment in sorted({now, *edges, *(change.starts_at for change in changes)})]
    vars(model).update(price_history.terms_of(timeline[0]))
    model.coming_prices = [
        later
        for earlier, later in pairwise(timeline)
        if price_history.terms_of(earlier) != price_history.terms_of(later)
    ]
