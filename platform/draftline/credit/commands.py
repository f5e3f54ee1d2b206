"""`draftline admin`'s commands for granting, revoking and refunding credit."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from draftline.accounts import organisations
from draftline.accounts.commands import Org
from draftline.core.commands import Given, Result, command
from draftline.credit import adjustments
from draftline.credit.adjustments import GRANT, REFUND, REVOKE
from draftline_billing.ledger import wallets
from draftline_billing.money import format_usd, to_usd

app = typer.Typer()

Days = Annotated[int | None, typer.Option(min=1, max=36_500, help="Days until it expires.", show_default="never")]


def days_from_now(days: int | None) -> datetime | None:
    return datetime.now(UTC) + timedelta(days=days) if days else None


@command(app, GRANT.only("amount_nanos"))
def grant(
    given: Given,
    org: Org,
    reason: Annotated[str, typer.Option(help="Shown to the organisation.")] = "Granted by an admin",
    expires_in_days: Days = None,
) -> Result:
    """Give an organisation credit."""
    organisation, nanos = organisations.find(org), given["amount_nanos"]
    granted = GRANT.run(None, organisation, **given, reason=reason, expires_at=days_from_now(expires_in_days))
    balance_nanos = wallets.read(organisation.wallet_id).balance_nanos
    return Result(
        {"org": organisation.slug, "grant": granted.pk, "credit": to_usd(nanos), "balance": to_usd(balance_nanos)},
        f"Gave {organisation.slug} {format_usd(nanos)}. Its balance is {format_usd(balance_nanos)}.",
    )


@command(app, REVOKE)
def revoke_grant(
    given: Given, grant_id: Annotated[int, typer.Argument(metavar="GRANT", help="The grant's id.")]
) -> Result:
    """Take back what is left of a grant, and on an invoiced account any debt that it paid."""
    revoked = adjustments.find_grant(grant_id)
    REVOKE.run(None, revoked, **given)
    balance_nanos = wallets.read(revoked.wallet_id).balance_nanos
    return Result(
        {"grant": revoked.pk, "balance": to_usd(balance_nanos)},
        f"Revoked grant {revoked.pk}. The organisation's balance is {format_usd(balance_nanos)}.",
    )


@command(app, REFUND)
def refund(
    given: Given, org: Org, request: Annotated[str, typer.Argument(help="A response's id, or its x-request-id.")]
) -> Result:
    """Give an organisation back what one of its requests cost."""
    receipt = adjustments.find_receipt(organisations.find(org), request)
    grants = REFUND.run(None, receipt, **given)
    return Result(
        {"request": receipt.request_id, "refunded": to_usd(receipt.cost_nanos), "grants": [each.pk for each in grants]},
        f"Refunded {format_usd(receipt.cost_nanos)} to {receipt.organisation.slug}.",
    )
