"""`draftline admin`'s commands for pins."""

from typing import TYPE_CHECKING, Annotated

import typer

from draftline.cli.actions import Given, options_of
from draftline.cli.admin import Org
from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.cli.pools import OnlyPool
from draftline.cli.tables import table
from draftline.core import startup
from draftline.fleet.actions import ADD_PIN

if TYPE_CHECKING:
    from draftline.fleet.models import Pin

app = typer.Typer()

PoolName = Annotated[str, typer.Option("--pool", metavar="POOL")]
KeyId = Annotated[int | None, typer.Option("--key", metavar="ID", help="Only this key of the organisation's.")]


@app.command()
@options_of(ADD_PIN)
def pin(given: Given, org: Org, data_dir: DataDir = None, as_json: Json = False) -> None:
    """For the models that a pool serves, send an organisation's requests only to its pinned pools."""
    from draftline.accounts import organisations
    from draftline.api.pins import PinOut

    made, is_new = ADD_PIN.run(None, organisations.find(org), **given)
    text = f"{_who(made)} is {'now' if is_new else 'already'} pinned to {made.pool}."
    report(as_json, {**PinOut(made).data, "created": is_new}, text)


@app.command()
def unpin(org: Org, pool: PoolName, key: KeyId = None, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Remove a pin. An organisation's pin and its keys' pins are each their own."""
    startup.open_database()
    from draftline.accounts import organisations
    from draftline.api.pins import PinOut
    from draftline.fleet import offers, pins

    organisation = organisations.find(org)
    found = pins.find(organisation, offers.find_pool(pool), pins.find_key(organisation, key))
    removed = PinOut(found).data
    pins.remove(found, None)
    report(as_json, {"removed": removed}, f"{_who(found)} is no longer pinned to {pool}.")


@app.command()
def list_pins(
    org: Annotated[str | None, typer.Option("--org", metavar="ORG", help="Only this organisation's.")] = None,
    pool: OnlyPool = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Show who is pinned to which pool."""
    startup.open_database()
    from draftline.api.pins import PinOut
    from draftline.fleet import pins

    listed = list(pins.listed(organisation=org, pool=pool))
    rows = [
        {"org": each.organisation.slug, "pool": each.pool, "key": f"{each.key_id}: {each.key}" if each.key else "all"}
        for each in listed
    ]
    report(as_json, {"pins": PinOut(listed, many=True).data}, table(rows) or "There are no pins. Make one with pin.")


def _who(pin: "Pin") -> str:
    return f"The key {pin.key} of {pin.organisation.slug}" if pin.key else pin.organisation.slug
