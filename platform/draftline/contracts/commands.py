"""`draftline admin`'s commands for contracts."""

from typing import Annotated

import typer
from django.db.models import Exists, OuterRef, Q

from draftline.accounts import organisations
from draftline.accounts.commands import Org
from draftline.accounts.models import Organisation
from draftline.catalogue.models import Contract
from draftline.contracts import prices, terms
from draftline.contracts.api import ContractOut
from draftline.contracts.terms import END_CONTRACT, SET_CONTRACT
from draftline.core.commands import Given, Result, command
from draftline_billing.money import format_usd

app = typer.Typer()


@command(app, SET_CONTRACT)
def set_contract(given: Given, org: Org) -> Result:
    """Give an organisation a discount, its own prices for a model, or a credit line."""
    SET_CONTRACT.run(None, organisation := organisations.find(org), **given)
    return _shown(organisation)


@command(app, END_CONTRACT)
def end_contract(
    given: Given, contract_id: Annotated[int, typer.Argument(metavar="CONTRACT", help="Its id.", max=2**63 - 1)]
) -> Result:
    """End a discount or a model's own prices, or move their end."""
    END_CONTRACT.run(None, contract := prices.find(contract_id), **given)
    return _shown(contract.organisation)


@command(app)
def list_contracts() -> Result:
    """List the organisations that have had their own prices, a credit line or rent, with their terms now."""
    has_terms = Q(wallet__is_invoiced=True) | Exists(Contract.objects.filter(organisation=OuterRef("pk")))
    shown = [_shown(each) for each in Organisation.objects.filter(has_terms, closed_at=None).order_by("slug")]
    return Result(
        {"contracts": [each.data for each in shown]}, "\n".join(each.text for each in shown) or "There are none."
    )


def _shown(organisation: Organisation) -> Result:
    now = terms.of(organisation)
    line = (
        f"a credit line of {format_usd(now.wallet.credit_line_nanos)}"
        if now.wallet.credit_line_nanos
        else "no credit line"
    )
    said = f"{organisation.slug} has {line}, and a balance of {format_usd(now.wallet.balance_nanos)}."
    if now.wallet.spendable_nanos < 0:
        said += f" It is {format_usd(-now.wallet.spendable_nanos)} past its limit, so new requests are refused."
    listed = [f"  Contract {each.pk}: {prices.in_words(each)}." for each in now.prices] or ["  It pays list prices."]
    return Result({"org": organisation.slug, **ContractOut(now).data}, "\n".join([said, *listed]))
