"""`draftline admin`'s commands for new organisations and admins."""

from typing import Annotated

import typer
from django.db import transaction

from draftline.accounts import organisations
from draftline.core import links
from draftline.core.commands import Result, command
from draftline.credit import adjustments
from draftline.keys import api_keys
from draftline.teams import users
from draftline_billing.money import format_usd, parse_usd, to_usd

app = typer.Typer()


Credit = Annotated[str, typer.Option("--credit", metavar="USD", help="An amount of credit.")]


@command(app)
def create_org(name: str, credit: Credit = "0") -> Result:
    """Create an organisation and its first API key."""
    nanos = parse_usd(credit, allow_zero=True)

    with transaction.atomic():
        organisation = organisations.create(name)
        _, secret = api_keys.create(organisation, "First key", None)
        if nanos:
            adjustments.grant(organisation, nanos, None, reason="Opening credit")
    return Result(
        {"org": organisation.slug, "api_key": secret, "balance": to_usd(nanos)},
        f"Created {organisation.slug} with {format_usd(nanos)}. Its API key is shown this once:\n{secret}",
    )


@command(app)
def create_admin(email: str) -> Result:
    """Make an admin, and print a link to choose a password. For an existing account, its old password ends."""
    user = users.appoint(email)
    link = links.absolute(users.set_password_path(user))
    return Result({"email": user.email, "link": link}, f"{user.email} is an admin. Choose a password at:\n{link}")
