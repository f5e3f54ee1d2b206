"""A month's charges, by key, model, service tier, kind of token and price. The lines add up to the ledger exactly."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from django.db.models import Sum

from draftline.accounts.models import Organisation
from draftline.usage import rollups
from draftline.usage.models import Receipt
from draftline.usage.settling import CHARGED_OUTCOMES
from draftline_billing.database import snapshot
from draftline_billing.ledger import statements, wallets
from draftline_billing.models import LedgerEntry
from draftline_billing.money import to_cents
from draftline_billing.prices import TOKENS_PER_PRICE

KINDS = ("input", "cached input", "output")
TIERS = Receipt.Tier.values
WRITTEN_OFF = "Written off, and not charged"
ROUNDED_DOWN = "Each request is rounded down to a billionth of a dollar"
NOT_ITEMISED = "Requests whose records had been deleted"


@dataclass(frozen=True, slots=True)
class Line:
    """One line of charges: tokens at a price, or an adjustment with a description."""

    nanos: int
    description: str = ""
    key: int | None = None
    key_name: str = ""
    model: str = ""
    kind: str = ""
    tokens: int | None = None
    price_nanos: int | None = None  # with the discount taken off
    service_tier: str = ""
    discount_percent: int | None = None

    @property
    def terms(self) -> str:
        """Its service tier and discount in words, as in "batch, 50% off". Empty for the default tier."""
        if self.service_tier in ("", Receipt.Tier.DEFAULT):
            return ""
        return f"{self.service_tier}, {self.discount_percent}% off" if self.discount_percent else self.service_tier

    @property
    def rounded_nanos(self) -> int:
        return to_cents(self.nanos)


@dataclass(frozen=True, slots=True)
class ItemisedMonth:
    statement: statements.LedgerMonth
    lines: Sequence[Line]

    @property
    def charges_nanos(self) -> int:
        return -self.statement.others_by_kind[LedgerEntry.Kind.CHARGE]

    @property
    def rent_nanos(self) -> int:
        return -self.statement.others_by_kind[LedgerEntry.Kind.RENT]

    @property
    def rounding_nanos(self) -> int:
        """The rounded total, less the sum of the rounded lines."""
        return to_cents(self.charges_nanos) - sum(line.rounded_nanos for line in self.lines)


def read(organisation: Organisation, month: date) -> ItemisedMonth:
    wallets.read(organisation.wallet_id)  # applies due expiries
    with snapshot():
        statement, parts = statements.read(organisation.wallet_id, month), list(_parts(organisation, month))
        key_names = dict(organisation.keys.values_list("pk", "name"))
    tokens = Counter[tuple[int, str, int, int, int, int]]()
    for part in parts:
        counts = part["sum_prompt_tokens"] - part["sum_cached_tokens"], part["sum_cached_tokens"]
        prices = part["input_price_nanos"], part["cached_input_price_nanos"], part["output_price_nanos"]
        tier = TIERS.index(part["service_tier"])
        for kind, count in enumerate([*counts, part["sum_completion_tokens"]]):
            tokens[part["key_id"], part["model"], tier, part["discount_percent"], kind, prices[kind]] += count
    lines = []
    for (key, model, tier, discount, kind, price), count in sorted((+tokens).items()):
        nanos = count * price // TOKENS_PER_PRICE
        lines.append(Line(nanos, "", key, key_names[key], model, KINDS[kind], count, price, TIERS[tier], discount))
    cost_nanos, written_off_nanos = (sum(part[f"sum_{it}_nanos"] for part in parts) for it in ("cost", "written_off"))
    adjustments = {
        WRITTEN_OFF: -written_off_nanos,
        ROUNDED_DOWN: cost_nanos + written_off_nanos - sum(line.nanos for line in lines),
        NOT_ITEMISED: -statement.others_by_kind[LedgerEntry.Kind.CHARGE] - cost_nanos,
    }
    return ItemisedMonth(statement, [*lines, *(Line(nanos, what) for what, nanos in adjustments.items() if nanos)])


def over_all_keys(itemised: ItemisedMonth) -> ItemisedMonth:
    """The same charges with the keys merged, for an organisation with too many lines to read."""
    nanos, tokens = Counter[Line](), Counter[Line]()
    for line in itemised.lines:
        if line.tokens:
            shared = replace(line, nanos=0, tokens=0, key=None, key_name="All keys")
            nanos[shared] += line.nanos
            tokens[shared] += line.tokens
    in_order = sorted(tokens, key=lambda line: (line.model, line.terms, line.kind, line.price_nanos))
    merged = [replace(line, nanos=nanos[line], tokens=tokens[line]) for line in in_order]
    return ItemisedMonth(itemised.statement, [*merged, *(line for line in itemised.lines if not line.tokens)])


def _parts(organisation: Organisation, month: date) -> Iterator[dict[str, Any]]:
    asked = {f"sum_{name}": Sum(name) for name in rollups.CHARGE_SUMS}
    start, end = statements.bounds(month)
    yield from organisation.monthly_charges.filter(month=month).values(*rollups.PRICED_BY).annotate(**asked)
    receipts = organisation.receipts.filter(rolled_up=False)
    charged = receipts.filter(settled_at__gte=start, settled_at__lt=end, outcome__in=CHARGED_OUTCOMES)
    yield from charged.values(*rollups.PRICED_BY).annotate(**asked)
