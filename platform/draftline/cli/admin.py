"""`draftline admin`, which gathers the concepts' commands. They need Django, so they are loaded only when asked for."""

import argparse
from functools import cache
from importlib import import_module
from typing import Any

import typer
from django.conf import settings
from typer.core import TyperGroup

from draftline.cli import options
from draftline.core import startup
from draftline.core.commands import export_data_dir
from draftline.server import base_settings

# Each concept's commands. Importing all the concepts would take most of one command's time.
BY_CONCEPT = {
    "teams": "create-org create-admin",
    "sso": "stop-requiring-sso release-domain",
    "promos": "create-promo switch-promo list-campaigns",
    "credit": "grant revoke-grant refund",
    "contracts": "set-contract end-contract list-contracts",
    "invoices": "list-invoices record-payment reverse-payment void-invoice stop-account restore-account",
    "accounts": "set-limits list-tiers set-tier delete-tier",
    "catalogue": (
        "add-model list-models remove-model set-model schedule-price list-prices cancel-price set-alias "
        "remove-alias remove-pool pin unpin list-pins declare"
    ),
    "fleet.pools": "add-pool set-pool rotate-token set-worker-key list-pools",
    "fleet.workers": "add-worker list-workers drain-worker resume-worker remove-worker",
    "fleet.drafters": "list-drafters add-drafter roll-out roll-back",
    "reports": "margins",
    "tuning": "tune list-tunings cancel-tuning export-traffic",
}


class _Admin(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Django's settings name the database, so the data folder must be known before the command's options are.
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--data-dir", nargs="?")
        export_data_dir(early.parse_known_args(args)[0].data_dir)
        asks_for_help = args in ([], ["--help"]) or args[1:] == ["--help"]
        if asks_for_help and not settings.configured:  # help needs no database, and a bad setting must not hide it
            settings.configure(**{name: value for name, value in vars(base_settings).items() if name.isupper()})
        self.commands = commands(args[0] if args else "")
        return super().parse_args(ctx, args)


@cache
def commands(name: str = "") -> dict[str, Any]:
    """The commands of the concept that has `name`, or those of every concept if none does."""
    startup.load_django()
    gathered = typer.Typer(add_completion=False)
    for concept in [each for each, names in BY_CONCEPT.items() if name in names.split()] or BY_CONCEPT:
        gathered.add_typer(import_module(f"draftline.{concept}.commands").app)
    options.refuse_repeats(gathered)
    return dict(typer.main.get_group(gathered).commands)


app = typer.Typer(cls=_Admin, help="Manage organisations, credit, models, pools and workers.", no_args_is_help=True)
