"""`draftline admin`'s commands for when an organisation's single sign-on needs staff."""

import typer

from draftline.accounts import organisations
from draftline.accounts.commands import Org
from draftline.core.commands import Result, command
from draftline.sso import domains, requirement

app = typer.Typer()


@command(app)
def stop_requiring_sso(org: Org) -> Result:
    """Let an organisation's members in with their passwords, when its provider is broken and its recovery code lost."""
    requirement.stop_as_staff(organisation := organisations.find(org))
    return Result({"org": organisation.slug}, f"{organisation.slug} no longer requires single sign-on.")


@command(app)
def release_domain(domain: str) -> Result:
    """Take a proved mail domain from its organisation, so that another can prove it."""
    slug = domains.release(domain).slug
    return Result({"domain": domain, "org": slug}, f"{domain} no longer belongs to {slug}.")
