"""The staff action that sets an organisation's prices and its credit line, and what they then are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.catalogue import offers
from draftline.catalogue.models import Contract
from draftline.contracts import prices
from draftline.core import rows
from draftline.core.errors import conflict
from draftline.core.staff_actions import Action, Field, Kind
from draftline_billing.ledger import credit_lines, wallets
from draftline_billing.ledger.journal import open_journal
from draftline_billing.ledger.wallets import Balance


@dataclass(frozen=True, slots=True)
class Terms:
    wallet: Balance
    invoice_due_days: int
    prices: Sequence[Contract]


def of(organisation: Organisation) -> Terms:
    return Terms(wallets.read(organisation.wallet_id), organisation.invoice_due_days, list(prices.of(organisation)))


@transaction.atomic
def change(
    organisation: Organisation,
    actor: Actor,
    *,
    credit_line_nanos: int | None = None,
    invoice_due_days: int | None = None,
    **priced: Any,
) -> None:
    """Set what is given, and keep the rest."""
    rows.lock(organisation)
    if organisation.closed_at:
        raise conflict(f"{organisation.slug} is closed, so it can have no contract.")
    if priced:
        prices.add(organisation, actor, **priced)
    if invoice_due_days and rows.apply(organisation, {"invoice_due_days": invoice_due_days}):
        organisation.save(update_fields=["invoice_due_days"])
        audit_log.record(actor, "invoice_terms.set", organisation, days=invoice_due_days)
    if credit_line_nanos is not None:
        set_line(organisation, credit_line_nanos, actor)


@transaction.atomic
def set_line(organisation: Organisation, limit_nanos: int, actor: Actor) -> None:
    with open_journal([organisation.wallet_id]) as journal:
        wallet = journal.wallets[organisation.wallet_id]
        was_nanos = wallet.credit_line_nanos
        credit_lines.set_line(wallet, limit_nanos)
    if limit_nanos != was_nanos:
        audit_log.record(actor, "credit_line.set", organisation, nanos=limit_nanos)


_Price = partial(Field, clearable=True, section="Prices")
_PER_MILLION = "For a million tokens, in place of a discount."
_PRICES = (
    _Price(
        "percent_off", Kind.WHOLE, "Discount (%)", "Off the list prices, as they change.", most=100, flag="--discount"
    ),
    _Price("model", Kind.RECORD, "Model", "Empty: every model.", find=offers.find_model, table="fleet.Model"),
    _Price("input_price_nanos", Kind.USD, "Input price", _PER_MILLION),
    _Price("cached_input_price_nanos", Kind.USD, "Cached price", "Empty: as other input."),
    _Price("output_price_nanos", Kind.USD, "Output price", _PER_MILLION),
    _Price("starts_at", Kind.FIRST_DAY, "From", "In UTC. Empty: now, in place of the one in force."),
    _Price(
        "ends_at",
        Kind.FIRST_DAY,
        "Ends",
        "In UTC, as that day begins. If not given, the end of the one that it replaces, if any.",
        clear_flag="--no-end",
    ),
)
_Line = partial(Field, section="Credit line")
_LINE = (
    _Line(
        "credit_line_nanos", Kind.USD, "Credit line (USD)", "How far below zero requests may take its balance. 0: none."
    ),
    _Line(
        "invoice_due_days", Kind.WHOLE, "Days to pay", "After an invoice is sent.", least=1, most=365, flag="--due-days"
    ),
)
SET_CONTRACT = Action("ContractChanges", "fleet.add_contract", change, (*_PRICES, *_LINE))
SET_PRICES, SET_LINE = (SET_CONTRACT.only(*(each.name for each in fields)) for fields in (_PRICES, _LINE))
END_CONTRACT = Action(
    "ContractEnd",
    "fleet.change_contract",
    prices.end,
    (Field("ends_at", Kind.FIRST_DAY, "Ends", "In UTC, as that day begins. Empty: now.", clearable=True, flag="--at"),),
)
